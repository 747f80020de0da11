"""From a request to a hypothesis: the first pass, the checks, and the passes that follow a bad one."""

from collections.abc import Generator
from dataclasses import replace
from typing import TypeAlias

from whisper_live.audio import to_samples
from whisper_live.audio.level import levelled
from whisper_live.whisper import quality, windows
from whisper_live.whisper.alignment import BROKEN_CHARACTER, timed_words
from whisper_live.whisper.job import Job, Output
from whisper_live.whisper.languages import UNSPACED_LANGUAGES
from whisper_live.whisper.recognizer import Hypothesis, Priority, Request
from whisper_live.whisper.vocabulary import MAX_POSITIONS, Vocabulary

Attempts: TypeAlias = Generator[Job, Output, Hypothesis]

_MAX_PROMPT_TOKENS = 160
_HISTORY_TOKENS = {Priority.FINAL: 48, Priority.PARTIAL: 16, Priority.FILE: 48}
_MAX_TEXT_TOKENS = MAX_POSITIONS // 2
_RETRY_TEMPERATURE = 0.4
_WORD_SAMPLES = to_samples(0.8)
_PUNCTUATION = ".,!?;:\u3001\u3002\uff0c\uff01\uff1f"


def attempts(request: Request, vocabulary: Vocabulary, full_window: bool) -> Attempts:
    """Yield jobs, and be sent the output of each, until one is good enough or none is left to try."""
    job = _job(request, vocabulary, full_window)
    first = yield job
    echo = _echo(job, first)
    # A model that takes the prefix for the whole text stops at once.
    new_samples = len(request.samples) - request.prefix_samples
    gave_up = bool(job.prefix) and new_samples > _WORD_SAMPLES and not _spoken(first, vocabulary)
    if request.priority is Priority.PARTIAL and echo:
        first, echo = first.without(echo), None
    suspect = gave_up or echo is not None or _failed(job, first)
    if not suspect or not request.retry or request.priority is Priority.PARTIAL:
        return _hypothesis(job, first, vocabulary, 0, reliable=not suspect)

    # The short window and the context are what a model may not be used to, so the retry goes without both.
    skipped, was_short = request.prefix_samples, job.window_frames < windows.FULL_WINDOW_FRAMES
    plain = replace(request, samples=request.samples[skipped:], history="", prefix="", prefix_samples=0, draft=())
    job = _job(plain, vocabulary, full_window=True)
    output = yield job
    # A loop's length is chance. If another window gives as many rounds, and both end, somebody did say them.
    confirmed = was_short and len(output.tokens) == len(first.tokens) < job.max_tokens
    reliable = confirmed or not _failed(job, output)
    if not reliable:
        sampled = yield replace(job, head=(vocabulary.start,), beam_size=1, temperature=_RETRY_TEMPERATURE)
        if not _failed(job, sampled) and sampled.mean_logprob > quality.UNLIKELY_LOGPROB:
            output, reliable = sampled, True
    return _hypothesis(job, output, vocabulary, skipped, reliable)


def _job(request: Request, vocabulary: Vocabulary, full_window: bool) -> Job:
    prompt = vocabulary.encode(" " + request.prompt.strip())[-_MAX_PROMPT_TOKENS:] if request.prompt.strip() else ()
    prompt += vocabulary.encode(request.history)[-_HISTORY_TOKENS[request.priority] :]
    head = (vocabulary.previous, *prompt, vocabulary.start) if prompt else (vocabulary.start,)
    known = vocabulary.language_tokens
    languages = tuple(known[code] for code in request.languages if code in known) or tuple(known.values())
    task = vocabulary.translate if request.translate else vocabulary.transcribe
    tail = (task, vocabulary.no_timestamps) if vocabulary.multilingual else (vocabulary.no_timestamps,)

    english = request.translate or request.languages == ("en",) or not vocabulary.multilingual
    limit = windows.token_limit(len(request.samples) - request.prefix_samples, english)
    prefix = vocabulary.encode(request.prefix)
    return Job(
        samples=levelled(request.samples),
        window_frames=windows.FULL_WINDOW_FRAMES
        if full_window
        else windows.window_frames(len(request.samples), request.priority is Priority.PARTIAL),
        head=head,
        languages=languages,
        tail=tail,
        max_tokens=max(1, min(limit, _MAX_TEXT_TOKENS - len(prefix))),
        prefix=prefix[-(_MAX_TEXT_TOKENS - 1) :],
        draft=request.draft if request.beam_size == 1 else (),
        beam_size=request.beam_size,
        align=request.word_times,
    )


def _failed(job: Job, output: Output) -> bool:
    ran_on = len(output.tokens) >= job.max_tokens
    looped = quality.find_loop(output.tokens, ran_on) is not None
    return ran_on or looped


def _echo(job: Job, output: Output) -> range | None:
    """The positions of the tokens that may be one."""
    if not output.tokens or (job.window_frames == windows.FULL_WINDOW_FRAMES and not job.prefix):
        return None
    at = quality.find_echo(job.prefix + output.tokens)
    return None if at is None else range(max(0, at - len(job.prefix)), len(output.tokens))


def _spoken(output: Output, vocabulary: Vocabulary) -> bool:
    return any(character.isalnum() for character in vocabulary.decode(output.tokens))


def _hypothesis(job: Job, output: Output, vocabulary: Vocabulary, skipped_samples: int, reliable: bool) -> Hypothesis:
    if quality.is_invented(output.mean_logprob, output.no_speech_probability):
        output = replace(output, tokens=())
    elif not reliable:
        output = quality.trim_loops(output, ran_on=len(output.tokens) >= job.max_tokens)
    if not _spoken(output, vocabulary):
        output = replace(output, tokens=())
    # After a prefix the model may first add to the prefix's punctuation, which is final already.
    while job.prefix and not vocabulary.decode(output.tokens[:1]).strip(_PUNCTUATION) and output.tokens:
        output = output.without(range(1))
    text = vocabulary.decode(output.tokens).replace(BROKEN_CHARACTER, "")
    language = "en" if output.language is None else vocabulary.language_codes[output.language]
    spaced = language not in UNSPACED_LANGUAGES or vocabulary.translate in job.tail
    words = timed_words(output, vocabulary, spaced) if output.token_starts else ()
    return Hypothesis(
        text=text,
        tokens=output.tokens,
        words=tuple(
            replace(
                word, start_sample=word.start_sample + skipped_samples, end_sample=word.end_sample + skipped_samples
            )
            for word in words
        ),
        language=language,
        language_probability=output.language_probability,
        mean_logprob=output.mean_logprob,
        no_speech_probability=output.no_speech_probability,
        reliable=reliable,
    )
