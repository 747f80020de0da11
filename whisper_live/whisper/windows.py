"""How much to encode, and how much to decode, for a stretch of audio."""

import math
from collections.abc import Set

from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds
from whisper_live.audio.mel import HOP_SAMPLES
from whisper_live.whisper.languages import MANY_TOKEN_LANGUAGES

FULL_WINDOW_S = 30
FRAMES_PER_S = SAMPLE_RATE // HOP_SAMPLES
FULL_WINDOW_FRAMES = FULL_WINDOW_S * FRAMES_PER_S
SHORTEST_WINDOW_FRAMES = FRAMES_PER_S
POSITION_SAMPLES = 2 * HOP_SAMPLES
"""The audio behind one position of the encoder's output."""

PADDING_S = 3.0
"""Whisper was trained on 30 s windows. It reads a shorter one well if it sees this much silence at the end."""

PARTIAL_PADDING_S = 1.0
"""A partial can do with less: its echoes are cut off, and the next pass corrects the rest."""

_SHORTEST_READABLE_S = 3

_ENCODED_PADDING_SAMPLES = to_samples(0.5)
"""The silence that is encoded before the stored one. With less, the model more often runs on."""
_STORED_S = 8
"""With this much, even whisper-tiny stops about as surely as in a full window."""
_PARTIAL_STORED_S = 3

_ENGLISH_TOKENS_PER_S, _OTHER_TOKENS_PER_S, _MANY_TOKENS_PER_S = 8, 28, 48
"""More than the fastest speech needs: in English, in most other languages, and in MANY_TOKEN_LANGUAGES."""
_SPARE_TOKENS = 12
_PARTIAL_SPARE_TOKENS = 5
"""The shortest windows often loop, and every further token of a loop costs a step."""


def window_frames(sample_count: int, padding_s: float = PADDING_S) -> int:
    """The audio and its padding, in whole seconds, so that windows of like length can share a batch."""
    seconds = math.ceil(to_seconds(sample_count) + padding_s)
    return min(FULL_WINDOW_S, max(_SHORTEST_READABLE_S, seconds)) * FRAMES_PER_S


def frames_with_stored_silence(sample_count: int, partial: bool) -> tuple[int, int]:
    """The frames to encode, and those of stored silence after them. Such windows share no batch, so none is rounded."""
    positions = math.ceil((sample_count + _ENCODED_PADDING_SAMPLES) / POSITION_SAMPLES)
    encoded = min(FULL_WINDOW_FRAMES, 2 * positions)
    return encoded, min(FULL_WINDOW_FRAMES - encoded, (_PARTIAL_STORED_S if partial else _STORED_S) * FRAMES_PER_S)


def token_limit(sample_count: int, languages: Set[str], partial: bool = False) -> int:
    """Where to stop a model that runs on past the end of the speech. The text is in one of `languages`, or in any."""
    rate = _MANY_TOKENS_PER_S if languages & MANY_TOKEN_LANGUAGES else _OTHER_TOKENS_PER_S
    rate = _ENGLISH_TOKENS_PER_S if languages == {"en"} else rate
    spare = _PARTIAL_SPARE_TOKENS if partial else _SPARE_TOKENS
    return spare + math.ceil(to_seconds(sample_count) * rate)
