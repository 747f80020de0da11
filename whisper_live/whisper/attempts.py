"""Turns a request into a hypothesis: runs a first pass, checks it, and runs further passes if it looks wrong."""

import re
import unicodedata
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from whisper_live.audio import to_samples, to_seconds
from whisper_live.audio.level import levelled
from whisper_live.whisper import coverage, quality, windows
from whisper_live.whisper.alignment import BROKEN_CHARACTER, timed_words, whole_characters
from whisper_live.whisper.chinese import pieces_in_script
from whisper_live.whisper.endings import full_stop_probability
from whisper_live.whisper.hotwords import prompt_tokens
from whisper_live.whisper.job import Job, Output
from whisper_live.whisper.languages import UNSPACED_LANGUAGES
from whisper_live.whisper.recognizer import Evidence, Hypothesis, Priority, Request
from whisper_live.whisper.vocabulary import MAX_POSITIONS, Vocabulary

Attempts: TypeAlias = Generator[Job, Output, Hypothesis]

_HISTORY_TOKENS = 48
_PARTIAL_HISTORY_TOKENS = 8
_MAX_TEXT_TOKENS = MAX_POSITIONS // 2
_RETRY_TEMPERATURE = 0.4
_SECOND_OPINION_LOGPROB = -0.8
_CUE_TOKENS = 3
"""The model completes a stock phrase from this many of its tokens, whatever the sound."""
_GUESS_PROBABILITY = 0.15
"""A partial holds back its last words from one that is less likely than this."""
_GUESSED_WORDS = 2
_MAX_REREADINGS = 4
"""How often the same audio may be decoded again because speech in it got no words."""
_WORD_ENDING = re.compile(r"['\u2019]?[a-z]{0,3}")
_WORD_SAMPLES = to_samples(0.8)
_UNHEARD = (to_samples(0.27), 0.5), (to_samples(0.12), 0.8)
"""A word was not spoken if it begins this close to the end of the audio, and is less likely than this."""
_PAUSE_SAMPLES = to_samples(0.08)
_LEVEL_SAMPLES = to_samples(2)
_PAUSE_LEVEL_SHARE = 0.3
"""That holds only if the audio ends in a pause: if its very end has at most this share of the recent level."""
_PUNCTUATION = ".,!?;:\u060c\u061f\u0964\u3001\u3002\uff0c\uff01\uff1f"


def attempts(request: Request, vocabulary: Vocabulary, full_window: bool) -> Attempts:
    """Yield jobs, and be sent the output of each, until one is good enough or none is left to try."""
    if _is_partial(request):
        return _partial((yield from _attempt(request, vocabulary, full_window)), vocabulary)
    if request.second_opinion:
        return (yield from _second_opinion(request, vocabulary, full_window))
    counts = isinstance(request.draft, str) and quality.has_digit_string(request.draft)
    if counts and request.priority is Priority.FINAL:  # `_mended` would ask for this pass, after a wasted one.
        request, full_window = replace(request, beam_size=1), True
    return (yield from _covered(request, vocabulary, full_window, _MAX_REREADINGS))


@dataclass(frozen=True, slots=True)
class _Attempt:
    """One pass for a request, and whether its output passed the checks."""

    request: Request
    job: Job
    output: Output
    reliable: bool = True

    @property
    def ran_out(self) -> bool:
        """Whether the text was cut off, perhaps within a word."""
        return len(self.output.tokens) >= self.job.max_tokens


_Tries: TypeAlias = Generator[Job, Output, _Attempt]


def _attempt(request: Request, vocabulary: Vocabulary, full_window: bool, **changes: Any) -> _Tries:
    job = replace(_job(request, vocabulary, full_window), **changes)
    output = yield job
    return _Attempt(request, job, output, reliable=not _failed(job, output))


def _covered(request: Request, vocabulary: Vocabulary, full_window: bool, rereadings: int) -> Attempts:
    """Decode the request, and then decode again any of its speech that got no words."""
    first = yield from _first_attempt(request, vocabulary, full_window)
    best = yield from _mended(first, vocabulary, full_window)
    skipped_samples = len(request.samples) - len(best.request.samples)
    hypothesis = _hypothesis(best, vocabulary, skipped_samples)
    gap = _gap(best, vocabulary)
    if gap is None or not rereadings or request.evidence is Evidence.NONE or not (best.reliable or request.retry):
        return hypothesis

    request = replace(request, expected_language=hypothesis.language, retry=True)
    whole_words = hypothesis.words[:-1] if best.ran_out else hypothesis.words
    resumed = coverage.resumed(request, whole_words, gap + skipped_samples)
    kept, parts = resumed or ((), _from_the_start(request, best.job))
    again = replace(hypothesis, text="".join(word.text for word in kept), words=tuple(kept), reliable=True)
    for start, part in parts.items():
        heard = yield from _covered(part, vocabulary, full_window=True, rereadings=rereadings - 1)
        if heard.mean_logprob < quality.UNLIKELY_LOGPROB:  # The model is guessing, as it does at a laugh.
            continue
        if not part.prefix:
            heard = coverage.without_overlap(request.prefix + again.text, heard)
        again = replace(
            again,
            text=again.text + heard.text,
            words=(*again.words, *(word.shifted(start) for word in heard.words)),
            mean_logprob=min(again.mean_logprob, heard.mean_logprob),
            full_stop_probability=heard.full_stop_probability,
            reliable=again.reliable and heard.reliable,
        )
    # Where the gap was only a drawn-out word, one more token is that word again or another spelling.
    before, after = (len(vocabulary.encode(quality.plain(each.text))) for each in (hypothesis, again))
    if after <= before + (0 if best.ran_out else 1):
        return hypothesis
    return replace(again, tokens=vocabulary.encode(again.text))


def _from_the_start(request: Request, failed: Job) -> coverage.Parts:
    """How to decode audio again whose very first words are missing. There are no parts if nothing is left to try."""
    start, end = request.prefix_samples, len(request.samples)
    if failed.prefix or len(failed.head) > 1:
        # The model takes opening words that resemble the prompt or the earlier text for already written.
        return {start: replace(_without_context(request), prompted=False)}
    if cut := coverage.dividing_pause(request):
        return {start: coverage.part_of(request, start, cut), cut: coverage.part_of(request, cut, end)}
    return {} if _is_full(failed) else {start: _without_context(request)}


def _gap(attempt: _Attempt, vocabulary: Vocabulary) -> int | None:
    """Where the first speech begins that has no words. Without word times, we know only whether the tokens ran out."""
    request, output = attempt.request, attempt.output
    if not attempt.reliable:
        output = quality.trim_loops(output, attempt.ran_out)
    if (output.tokens and not output.token_starts) or request.translate:
        return request.prefix_samples if attempt.ran_out else None
    gap = coverage.first_gap(request, output, vocabulary)
    return len(request.samples) if gap is None and attempt.ran_out and attempt.reliable else gap


def _second_opinion(request: Request, vocabulary: Vocabulary, full_window: bool) -> Attempts:
    """Decode sound that the voice detector rejected, in one greedy pass, and keep only text that comes from the sound.

    The model is sure of the stock phrases that it invents for music, such as a subtitler's credit. But given their
    opening, it also completes them for the same sound played backwards, which it cannot do for words that it heard.
    """
    languages = (request.expected_language,) if request.expected_language else request.languages
    plain = replace(_without_context(request), languages=languages, beam_size=1, padding_s=None, stored_silence=False)
    first = yield from _attempt(plain, vocabulary, full_window)
    hypothesis = _hypothesis(first, vocabulary, skipped_samples=request.prefix_samples)
    job, output = first.job, first.output
    if hypothesis.text and first.reliable and output.mean_logprob >= _SECOND_OPINION_LOGPROB:
        opening, rest = output.tokens[:_CUE_TOKENS], output.tokens[_CUE_TOKENS:]
        backwards = yield replace(
            job,
            samples=job.samples[::-1].copy(),
            languages=job.languages if output.language is None else (output.language,),
            prefix=opening,
            max_tokens=len(rest),
            align=False,
        )
        if len(set(rest) - set(backwards.tokens)) > len(set(rest)) / 2:
            return hypothesis
    return Hypothesis("", language=hypothesis.language)


def _first_attempt(request: Request, vocabulary: Vocabulary, full_window: bool) -> _Tries:
    """Decode the request in the right language. In a short window, a word or two often pass for another language."""
    if len(request.languages) == 1 or not vocabulary.multilingual:
        return (yield from _attempt(request, vocabulary, full_window))
    new = _without_context(request)
    short = to_seconds(len(new.samples)) < quality.SURE_LANGUAGE_S
    if not request.expected_language:
        sparse = 0 < to_seconds(sum(map(len, request.voiced))) < quality.SURE_LANGUAGE_S
        first = yield from _attempt(request, vocabulary, full_window or short or sparse)
        if _sure_of_language(first) or _is_full(first.job) or request.priority is Priority.PARTIAL:
            return first
        return (yield from _attempt(request, vocabulary, full_window=True))

    if not short:
        expected = vocabulary.language_tokens.get(request.expected_language)
        if request.prefix:  # The earlier speech would outweigh the new.
            probe = yield from _attempt(new, vocabulary, full_window, max_tokens=1, beam_size=1, align=False)
        elif (probe := (yield from _attempt(request, vocabulary, full_window))).output.language == expected:
            return probe
        if probe.output.language != expected and _sure_of_language(probe):
            other = yield from _attempt(new, vocabulary, full_window=True)
            if other.output.language != expected and _sure_of_language(other):
                return other
    return (yield from _attempt(replace(request, languages=(request.expected_language,)), vocabulary, full_window))


def _mended(first: _Attempt, vocabulary: Vocabulary, full_window: bool) -> _Tries:
    """Check an attempt for the ways in which Whisper fails, and try the remedy for each."""
    request, job, output = first.request, first.job, first.output
    if output.language is not None:
        request = replace(request, languages=(vocabulary.language_codes[output.language],))
    final, echo = request.priority is not Priority.PARTIAL, _echo(job, output, vocabulary)
    if echo and not final:
        output, echo = output.without(echo), None
    # A model that takes the prefix for the whole text stops at once.
    new_samples = len(request.samples) - request.prefix_samples
    gave_up = bool(job.prefix) and new_samples > _WORD_SAMPLES and not _spoken(output, vocabulary)
    best = _Attempt(request, job, output, reliable=not (gave_up or echo or _failed(job, output)))
    if request.evidence is Evidence.NONE or not request.retry:
        return best
    text = vocabulary.decode(best.output.tokens)
    still_counting = not final and quality.ends_in_digit(text)
    if best.reliable and not _is_full(job) and not still_counting and quality.may_be_miscounted(text):
        # Among repeats, a beam favours the text that ends too soon.
        counted = yield from _attempt(request, vocabulary, full_window=True, beam_size=1)
        if counted.reliable and _spoken(counted.output, vocabulary):
            best = counted
    if not best.reliable and final and job.prefix and not gave_up and not _is_full(job):
        # The short window is the likely cause. The context stays, because the word at a cut can be lost without it.
        full = yield from _attempt(request, vocabulary, full_window=True)
        if full.reliable and _spoken(full.output, vocabulary) and not _echo(full.job, full.output, vocabulary):
            best = full
    if not best.reliable and final:
        best = yield from _plain_attempt(best, vocabulary)
    if best.job is job:
        return best
    return replace(best, output=replace(best.output, language_probability=first.output.language_probability))


def _plain_attempt(failed: _Attempt, vocabulary: Vocabulary) -> _Tries:
    """Decode in a full window and without context, as the model was trained to, and at last by sampling."""
    request = _without_context(failed.request)
    was_plain = _is_full(failed.job) and not failed.request.prefix and not failed.request.history
    plain = failed if was_plain else (yield from _attempt(request, vocabulary, full_window=True))
    # A loop's length is chance. If another window gives as many rounds, and both end, somebody did say them.
    confirmed = len(plain.output.tokens) == len(failed.output.tokens) < plain.job.max_tokens
    if plain.reliable or (confirmed and not _is_full(failed.job)):
        return replace(plain, reliable=True)
    changes = {"head": (vocabulary.start,), "beam_size": 1, "temperature": _RETRY_TEMPERATURE}
    sampled = yield from _attempt(request, vocabulary, full_window=True, **changes)
    return sampled if sampled.reliable and sampled.output.mean_logprob > quality.UNLIKELY_LOGPROB else plain


def _is_partial(request: Request) -> bool:
    """Whether the text is only to be shown. A request of that priority with word times may commit words."""
    return request.priority is Priority.PARTIAL and not request.word_times


def _sure_of_language(attempt: _Attempt) -> bool:
    return attempt.output.language_probability >= quality.SURE_LANGUAGE_PROBABILITY


def _is_full(job: Job) -> bool:
    return job.window_frames == windows.FULL_WINDOW_FRAMES


def _without_context(request: Request) -> Request:
    return coverage.part_of(request, request.prefix_samples, len(request.samples))


def _partial(attempt: _Attempt, vocabulary: Vocabulary) -> Hypothesis:
    """A partial is never tried again. It loses what is likely to be wrong, which the next pass will read anew."""
    job, output = attempt.job, attempt.output
    if echo := _echo(job, output, vocabulary):
        output = output.without(echo)
    at = quality.find_stutter(job.prefix + output.tokens, len(job.prefix), _language(output, vocabulary))
    if at is not None:
        output = output.without(range(at - len(job.prefix), len(output.tokens)))
    # The audio may end within the last word, and the model then guesses at it.
    starts = [at for at, token in enumerate(output.tokens) if vocabulary.decode([token]).startswith(" ")]
    for start in starts[-_GUESSED_WORDS:]:
        spoken = [
            probability
            for token, probability in zip(output.tokens[start:], output.token_probabilities[start:], strict=False)
            if vocabulary.decode([token]).strip(_PUNCTUATION + "-")
        ]
        if min(spoken, default=1) < _GUESS_PROBABILITY and (start == starts[-1] or spoken[0] < _GUESS_PROBABILITY):
            output = output.without(range(start, len(output.tokens)))
            break
    return _hypothesis(replace(attempt, output=output, reliable=not _failed(job, output)), vocabulary)


def _job(request: Request, vocabulary: Vocabulary, full_window: bool) -> Job:
    prompt = prompt_tokens(request.hotwords, request.prompt, vocabulary) if request.prompted else ()
    partial = _is_partial(request)
    prompt += vocabulary.encode(request.history)[-(_PARTIAL_HISTORY_TOKENS if partial else _HISTORY_TOKENS) :]
    head = (vocabulary.previous, *prompt, vocabulary.start) if prompt else (vocabulary.start,)
    known = vocabulary.language_tokens
    languages = tuple(known[code] for code in request.languages if code in known) or tuple(known.values())
    task = vocabulary.translate if request.translate else vocabulary.transcribe
    tail = (task, vocabulary.no_timestamps) if vocabulary.multilingual else (vocabulary.no_timestamps,)

    written = {"en"} if request.translate or not vocabulary.multilingual else set(request.languages)
    limit = windows.token_limit(len(request.samples) - request.prefix_samples, written, partial)
    prefix = vocabulary.encode(request.prefix)
    padding_s = request.padding_s or (windows.PARTIAL_PADDING_S if partial else windows.PADDING_S)
    if request.stored_silence and not full_window:
        frames, stored_frames = windows.frames_with_stored_silence(len(request.samples), partial)
    else:
        frames = windows.window_frames(len(request.samples), windows.FULL_WINDOW_S if full_window else padding_s)
        stored_frames = 0
    draft = vocabulary.encode(request.draft) if isinstance(request.draft, str) else request.draft
    return Job(
        samples=levelled(request.samples),
        window_frames=frames,
        head=head,
        languages=languages,
        tail=tail,
        max_tokens=max(1, min(limit, _MAX_TEXT_TOKENS - len(prefix))),
        prefix=prefix[-(_MAX_TEXT_TOKENS - 1) :],
        draft=draft if request.beam_size == 1 else (),
        beam_size=request.beam_size,
        align=request.word_times,
        weigh_ending=request.weigh_ending,
        hotwords=request.hotwords,
        stored_frames=stored_frames,
    )


def _failed(job: Job, output: Output) -> bool:
    ran_on = len(output.tokens) >= job.max_tokens
    # A script that takes many tokens can fill the decoder with sound text. The rest is then a gap like any other.
    filled = len(job.prefix) + len(output.tokens) >= _MAX_TEXT_TOKENS
    return (ran_on and not filled) or quality.find_loop(output.tokens, ran_on) is not None


def _echo(job: Job, output: Output, vocabulary: Vocabulary) -> range | None:
    """The positions of the last tokens, if they may be an echo of earlier ones."""
    if not output.tokens or (_is_full(job) and not job.prefix):
        return None
    at = quality.find_echo(job.prefix + output.tokens, _language(output, vocabulary))
    return None if at is None else range(max(0, at - len(job.prefix)), len(output.tokens))


def _language(output: Output, vocabulary: Vocabulary) -> str:
    return "en" if output.language is None else vocabulary.language_codes[output.language]


def _spoken(output: Output, vocabulary: Vocabulary) -> bool:
    return any(character.isalnum() for character in vocabulary.decode(output.tokens))


def _after_last_word(output: Output, vocabulary: Vocabulary, spaced: bool) -> Output:
    """Drop the punctuation or the ending that the model adds to the prefix's last word, which cannot change."""
    while output.tokens and not vocabulary.decode(output.tokens[:1]).strip(_PUNCTUATION):
        output = output.without(range(1))
    if not spaced or not output.tokens or (first := vocabulary.decode(output.tokens[:1])).startswith(" "):
        return output
    if _WORD_ENDING.fullmatch(first) and vocabulary.decode(output.tokens[1:2])[:1] in " " + _PUNCTUATION:
        return _after_last_word(output.without(range(1)), vocabulary, spaced)
    return replace(
        output,
        tokens=(*vocabulary.encode(" "), *output.tokens),
        token_starts=output.token_starts[:1] + output.token_starts,
        token_probabilities=output.token_probabilities[:1] + output.token_probabilities,
    )


def _without_leading_marks(output: Output, vocabulary: Vocabulary) -> Output:
    """Drop combining marks that have no letter to sit on, such as the last vowel of a Hindi word in the prefix."""
    while (text := vocabulary.decode(output.tokens).lstrip()) and unicodedata.category(text[0]).startswith("M"):
        _, count = next(whole_characters(output.tokens, vocabulary))
        output = output.without(range(count))
    return output


def _without_unheard_end(request: Request, output: Output, vocabulary: Vocabulary) -> Output:
    """Drop the words with which the model completes a sentence that the speaker has left open.

    No sound is left for them, so alignment crowds them into the last moment. It does the same to spoken words when it
    fails, but then it gives their sound to the token before them. The first word stays: it may be a short answer.
    """
    starts, samples = output.token_starts, request.samples
    if not starts or samples[-_PAUSE_SAMPLES:].std() > _PAUSE_LEVEL_SHARE * samples[-_LEVEL_SAMPLES:].std():
        return output
    for at in range(1, len(starts) - 1):
        left, probability = len(samples) - starts[at], output.token_probabilities[at]
        unheard = any(left <= most and probability < least for most, least in _UNHEARD)
        if unheard and vocabulary.decode(output.tokens[at : at + 1]).startswith(" "):
            misaligned = starts[at] - starts[at - 1] > _WORD_SAMPLES
            return output if misaligned else output.without(range(at, len(output.tokens)))
    return output


def _hypothesis(attempt: _Attempt, vocabulary: Vocabulary, skipped_samples: int = 0) -> Hypothesis:
    job, output, reliable = attempt.job, attempt.output, attempt.reliable
    # The words that continue clear speech may be few and hard, so the prefix counts as a part of their sound.
    request = attempt.request
    seconds = to_seconds(len(job.samples) - (0 if request.evidence is Evidence.CLEAR else request.prefix_samples))
    if quality.is_invented(output, request.evidence, seconds):
        output = replace(output, tokens=())
    elif not reliable:
        output = quality.trim_loops(output, attempt.ran_out)
    if not _spoken(output, vocabulary):
        output = replace(output, tokens=())
    language = _language(output, vocabulary)
    spaced = language not in UNSPACED_LANGUAGES or vocabulary.translate in job.tail
    output = _without_leading_marks(output, vocabulary)
    if job.prefix:
        output = _after_last_word(output, vocabulary, spaced)
    if spaced and vocabulary.translate not in job.tail:  # A translation's words do not follow the sound.
        output = _without_unheard_end(attempt.request, output, vocabulary)
    text = vocabulary.decode(output.tokens).replace(BROKEN_CHARACTER, "")
    words = timed_words(output, vocabulary, spaced) if output.token_starts else ()
    if language == "zh" and request.chinese_script:
        _, *pieces = pieces_in_script(
            [request.prefix, *([word.text for word in words] or [text])], request.chinese_script
        )
        text, words = "".join(pieces), tuple(replace(word, text=new) for word, new in zip(words, pieces, strict=False))
    return Hypothesis(
        text=text,
        tokens=output.tokens,
        words=tuple(word.shifted(skipped_samples) for word in words),
        language=language,
        language_probability=output.language_probability,
        mean_logprob=output.mean_logprob,
        no_speech_probability=output.no_speech_probability,
        full_stop_probability=full_stop_probability(output, text),
        reliable=reliable,
    )
