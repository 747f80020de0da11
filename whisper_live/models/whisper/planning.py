"""Turns a request into one pass of Whisper: its window, its forced tokens and its search."""

import numpy as np

from whisper_live.audio.level import gains, levelled
from whisper_live.models.whisper import windows
from whisper_live.models.whisper.checks import MAX_TEXT_TOKENS
from whisper_live.models.whisper.hotwords import prompt_tokens
from whisper_live.models.whisper.job import Job, Past
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.requests import FIRST_WORD_SAMPLES, Capabilities, Evidence, Kind, Request
from whisper_live.recognition.sentences import ends_in_stop

_HISTORY_TOKENS = 48
"""How much of the earlier text goes into the prompt."""
_PARTIAL_HISTORY_TOKENS = 8
"""How much of the earlier text goes into a partial's prompt."""
_HURRIED_SHARE = 1 / 3
"""A hurried pass encodes this share of the usual audio again."""


def head_for(request: Request, vocabulary: Vocabulary, all_terms: bool) -> tuple[int, ...]:
    """The prompt, if there is any, and the start-of-transcript token."""
    prompt = prompt_tokens(request.hotwords, request.prompt, vocabulary, all_terms) if request.prompted else ()
    history_tokens = _PARTIAL_HISTORY_TOKENS if request.kind is Kind.PARTIAL else _HISTORY_TOKENS
    prompt += vocabulary.encode(request.history)[-history_tokens:]
    return (vocabulary.previous, *prompt, vocabulary.start) if prompt else (vocabulary.start,)


def job_for(request: Request, vocabulary: Vocabulary, capabilities: Capabilities, full_window: bool) -> Job:
    # The model imitates a list's style, so a recording is first read without the list. TERM_PROMPT adds it.
    head = head_for(request, vocabulary, all_terms=request.kind is not Kind.FILE or not capabilities.checks_drafts)
    known = vocabulary.language_tokens
    languages = tuple(known[code] for code in request.languages if code in known) or tuple(known.values())
    task = vocabulary.translate if request.translate else vocabulary.transcribe
    tail = (task, vocabulary.no_timestamps) if vocabulary.multilingual else (vocabulary.no_timestamps,)

    written = {"en"} if request.translate or not vocabulary.multilingual else set(request.languages)
    limit = windows.token_limit(len(request.samples) - request.prefix_samples, written, request.kind is Kind.PARTIAL)
    prefix = vocabulary.encode(request.prefix)
    frames, stored_frames = (windows.FULL_WINDOW_FRAMES, 0) if full_window else windows.frames(request, capabilities)
    return Job(
        samples=levelled(request.samples),
        window_frames=frames,
        head=head,
        languages=languages,
        tail=tail,
        max_tokens=max(1, min(limit, MAX_TEXT_TOKENS - len(prefix))),
        prefix=prefix[-(MAX_TEXT_TOKENS - 1) :],
        draft=vocabulary.encode(request.draft) if request.beam_size == 1 else (),
        beam_size=request.beam_size,
        align=request.word_times,
        weigh_ending=request.weigh_ending,
        hotwords=request.hotwords,
        stored_frames=stored_frames,
        goes_on=capabilities.merges_passes and _starts_a_sentence(request),
        past=_past(request, capabilities) if windows.keeps_past(request, capabilities) and not full_window else None,
    )


def _starts_a_sentence(request: Request) -> bool:
    """Whether a partial or its hurried stand-in has speech after a finished sentence, where greedy search may stop."""
    spoken = sum(map(len, request.voiced)) >= FIRST_WORD_SAMPLES and request.evidence is Evidence.CLEAR
    shows_words = request.kind is Kind.PARTIAL or (request.hurried and request.kind is Kind.COMMIT)
    return shows_words and spoken and ends_in_stop(request.prefix)


def _past(request: Request, capabilities: Capabilities) -> Past:
    samples, unstored_pages = request.samples, windows.to_pages(capabilities.partial_fresh_s or 0)
    commit_fresh_s = capabilities.commit_fresh_s * (_HURRIED_SHARE if request.hurried else 1)
    fresh_pages = unstored_pages if request.kind is Kind.PARTIAL else windows.to_pages(commit_fresh_s)
    pages = max(0, len(samples) // windows.PAGE_SAMPLES - unstored_pages)
    # A checksum is compared only with those of its own stream, so a sum of the bits is enough.
    bits = samples[: pages * windows.PAGE_SAMPLES].view(np.uint32).reshape(pages, windows.PAGE_SAMPLES)
    # Quiet audio is amplified by its peak. Once that has about doubled, the kept pages are too loud.
    gain = round(float(np.log2(gains(max(samples.max(initial=0), -samples.min(initial=0))))))
    return Past(request.stream, tuple((bits.sum(axis=1, dtype=np.int64) + gain).tolist()), fresh_pages)
