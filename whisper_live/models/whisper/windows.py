"""How much to encode, and how much to decode, for a stretch of audio. All padding is decided here."""

import math
from collections.abc import Set
from dataclasses import replace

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

PARTIAL_PADDING_S = 1.0
"""A partial can do with less: its echoes are cut off, and the next pass corrects the rest."""

_SHORTEST_READABLE_S = 3

_ENCODED_PADDING_SAMPLES = to_samples(0.5)
"""The silence that is encoded before the stored one. With less, the model more often runs on."""
_PAGED_PADDING_S = 0.35
"""The same for a window of whole pages, whose rounding adds to it."""
_HURRIED_SHARE = 0.5
"""A hurried pass encodes this share of the usual audio again."""
_FEWEST_PAGES = 10
"""The stored silence begins only after this many, because its own window began with a sound."""
_STORED_S = 8
"""With this much, even whisper-tiny stops about as surely as in a full window."""
_PARTIAL_STORED_S = 3

_ENGLISH_TOKENS_PER_S, _OTHER_TOKENS_PER_S, _MANY_TOKENS_PER_S = 8, 28, 48
"""More than the fastest speech needs: in English, in most other languages, and in MANY_TOKEN_LANGUAGES."""
_SPARE_TOKENS = 12
_PARTIAL_SPARE_TOKENS = 5
"""The shortest windows often loop, and every further token of a loop costs a step."""


def padded(request: Request, capabilities: Capabilities) -> Request:
    """The request with the padding that its kind needs on this model."""
    audio_s, min_window_s = to_seconds(len(request.samples)), request.min_window_s
    min_padding_s = (capabilities.commit_padding_s and request.min_padding_s) or PADDING_S
    padding_s = max(min_padding_s, min_window_s - audio_s)
    stored = capabilities.stores_silence and min_window_s < FULL_WINDOW_S
    if request.stream and capabilities.partial_fresh_s is not None:
        padding_s, fresh_s = _PAGED_PADDING_S, capabilities.commit_fresh_s * (_HURRIED_SHARE if request.hurried else 1)
        if request.kind is Kind.PARTIAL:
            padding_s, fresh_s = min(padding_s, capabilities.partial_padding_s), capabilities.partial_fresh_s
        fresh = fresh_s, capabilities.partial_fresh_s
        return replace(request, padding_s=padding_s, stored_silence=True, fresh_s=fresh)
    match request.kind:
        case Kind.PARTIAL:
            padding_s, stored = capabilities.partial_padding_s, capabilities.stores_silence
        case Kind.COMMIT:
            padding_s = capabilities.commit_padding_s or padding_s
        case Kind.FINAL if request.weigh_ending:
            # Before stored silence, the model takes more of the pauses in mid-clause for the end of a sentence.
            stored = False
        case Kind.FILE:
            stored = False  # A recording's windows are mostly full, so it would gain little.
    return replace(request, padding_s=padding_s, stored_silence=stored)


def frames(request: Request, full_window: bool) -> tuple[int, int]:
    """The frames to encode for a request, and those of stored silence after them."""
    sample_count, partial = len(request.samples), request.kind is Kind.PARTIAL
    if full_window:
        return FULL_WINDOW_FRAMES, 0
    if request.second_opinion and not partial:  # It gets the usual padding, whatever the load.
        return window_frames(sample_count), 0
    if request.fresh_s:
        padded_samples = sample_count + to_samples(request.padding_s or _PAGED_PADDING_S)
        pages = min(_FULL_WINDOW_PAGES, max(_FEWEST_PAGES, math.ceil(padded_samples / PAGE_SAMPLES)))
        stored = min(_FULL_WINDOW_PAGES - pages, to_pages(_PARTIAL_STORED_S if partial else _STORED_S))
        return 2 * PAGE_POSITIONS * pages, 2 * PAGE_POSITIONS * stored
    if request.stored_silence:
        return frames_with_stored_silence(sample_count, partial)
    return window_frames(sample_count, request.padding_s or (PARTIAL_PADDING_S if partial else PADDING_S)), 0


def to_pages(seconds: float) -> int:
    return round(to_samples(seconds) / PAGE_SAMPLES)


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
