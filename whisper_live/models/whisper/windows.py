"""How much to encode, and how much to decode, for a stretch of audio. All padding is decided here."""

import math
from collections.abc import Set

from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds
from whisper_live.audio.mel import HOP_SAMPLES
from whisper_live.recognition.languages import MANY_TOKEN_LANGUAGES
from whisper_live.recognition.requests import Capabilities, Kind, Request

FULL_WINDOW_S = 30
FRAMES_PER_S = SAMPLE_RATE // HOP_SAMPLES
FULL_WINDOW_FRAMES = FULL_WINDOW_S * FRAMES_PER_S
SHORTEST_WINDOW_FRAMES = FRAMES_PER_S
POSITION_SAMPLES = 2 * HOP_SAMPLES
"""The audio behind one position of the encoder's output."""

PAGE_POSITIONS = 8
PAGE_SAMPLES = PAGE_POSITIONS * POSITION_SAMPLES
"""The unit in which the encoder's past is kept: 0.16 s."""
_FULL_WINDOW_PAGES = FULL_WINDOW_FRAMES // 2 // PAGE_POSITIONS

PADDING_S = 3.0
"""Whisper was trained on 30 s windows. It reads a shorter one well if it sees this much silence at the end."""

_SHORTEST_READABLE_S = 3

_ENCODED_PADDING_SAMPLES = to_samples(0.5)
"""The silence that is encoded before the stored one. With less, the model more often runs on."""
_PAGED_PADDING_S = 0.35
"""The same for a window of whole pages, whose rounding adds to it."""
_FEWEST_PAGES = 10
"""The stored silence begins only after this many, because its own window began with a sound."""

_ENGLISH_TOKENS_PER_S, _OTHER_TOKENS_PER_S, _MANY_TOKENS_PER_S = 8, 28, 48
"""More than the fastest speech needs: in English, in most other languages, and in MANY_TOKEN_LANGUAGES."""
_SPARE_TOKENS = 12
_PARTIAL_SPARE_TOKENS = 5
"""The shortest windows often loop, and every further token of a loop costs a step."""


def frames(request: Request, capabilities: Capabilities) -> tuple[int, int]:
    """The frames to encode for a request on this model, and those of stored silence after them."""
    sample_count, partial = len(request.samples), request.kind is Kind.PARTIAL
    if request.second_opinion and not partial:  # It gets the usual padding, whatever the load.
        return window_frames(sample_count), 0
    stored_s = PADDING_S if partial else capabilities.stored_silence_s
    if keeps_past(request, capabilities):
        needed = math.ceil((sample_count + to_samples(_PAGED_PADDING_S)) / PAGE_SAMPLES)
        pages = min(_FULL_WINDOW_PAGES, max(_FEWEST_PAGES, needed))
        return 2 * PAGE_POSITIONS * pages, 2 * PAGE_POSITIONS * min(_FULL_WINDOW_PAGES - pages, to_pages(stored_s))
    # A recording's windows are mostly full, so it would gain little from stored silence. And before that silence, the
    # model takes more of the pauses in mid-clause for the end of a sentence.
    needs_real_silence = request.kind is Kind.FILE or request.weigh_ending or request.min_window_s >= FULL_WINDOW_S
    if capabilities.stores_silence and (partial or not needs_real_silence):
        # Such windows share no batch, so none is rounded.
        positions = math.ceil((sample_count + _ENCODED_PADDING_SAMPLES) / POSITION_SAMPLES)
        encoded = min(FULL_WINDOW_FRAMES, 2 * positions)
        return encoded, min(FULL_WINDOW_FRAMES - encoded, round(stored_s * FRAMES_PER_S))
    own_s = {Kind.PARTIAL: capabilities.partial_padding_s, Kind.COMMIT: capabilities.commit_padding_s}.get(request.kind)
    return window_frames(sample_count, own_s or max(PADDING_S, request.min_window_s - to_seconds(sample_count))), 0


def keeps_past(request: Request, capabilities: Capabilities) -> bool:
    return bool(request.stream) and capabilities.partial_fresh_s is not None and not request.second_opinion


def to_pages(seconds: float) -> int:
    return round(to_samples(seconds) / PAGE_SAMPLES)


def window_frames(sample_count: int, padding_s: float = PADDING_S) -> int:
    """The audio and its padding, in whole seconds, so that windows of like length can share a batch."""
    seconds = math.ceil(to_seconds(sample_count) + padding_s)
    return min(FULL_WINDOW_S, max(_SHORTEST_READABLE_S, seconds)) * FRAMES_PER_S


def token_limit(sample_count: int, languages: Set[str], partial: bool = False) -> int:
    """Where to stop a model that runs on past the end of the speech. The text is in one of `languages`, or in any."""
    rate = _MANY_TOKENS_PER_S if languages & MANY_TOKEN_LANGUAGES else _OTHER_TOKENS_PER_S
    rate = _ENGLISH_TOKENS_PER_S if languages == {"en"} else rate
    spare = _PARTIAL_SPARE_TOKENS if partial else _SPARE_TOKENS
    return spare + math.ceil(to_seconds(sample_count) * rate)
