"""Writes a copy of a recording in which the redacted speech is silent.

Word times are too rough to cut by, so each silence is widened to the edges of the speech. Where that is in doubt, it
takes a neighbouring word with it.
"""

import io
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import accumulate, groupby, pairwise, permutations, product
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
import soundfile

from whisper_live.audio import SAMPLE_RATE, Channels, Samples
from whisper_live.audio.activity import STEP_S, Activity, Span, steps
from whisper_live.audio.files import AudioFile
from whisper_live.client.options import Options
from whisper_live.client.outcome import Outcome
from whisper_live.client.outputs import back_up, check_writable, replacing
from whisper_live.enrich.redaction import KINDS, MARK
from whisper_live.enrich.wording import folded, pattern
from whisper_live.errors import AudioError, OptionError, WhisperLiveError
from whisper_live.recognition.text import letters
from whisper_live.transcripts import Segment, Word
from whisper_live.transcripts.segments import DOUBTFUL_BELOW

AUDIO_FORMATS = "wav", "flac", "mp3", "ogg"
_LARGEST_WAV_BYTES = 2**32 - 2**20
"""A longer WAV file needs the header of RF64, which not every program reads."""
_EARLY_END_S = 0.5
"""A word's end may be timed this much too early."""
_MARGIN_S = 0.15
"""Each silence reaches at least this far beyond the speech, for a faint consonant or an echo."""
_UTTERANCE_GAP_S = 0.3
"""Between segments that lie this far apart, the voice detector has found the edges of the speech."""
_EDGE_REACH_S = 0.3
"""How far a silence is widened to reach a pause."""
_LEAST_PAUSE_S = 0.09
"""A shorter dip in the level may be inside a word, as in "six"."""
_WORD_S, _LETTER_S = 0.3, 0.08
"""A word takes at most _WORD_S, and _LETTER_S for each letter. If it is timed as longer, it may hide a lost digit."""
_DOUBT_REACH_WORDS = 4
"""A doubtful word this near a redacted one may be of the same group of digits, and is silenced with it."""
_UNCHECKED_REACH_S = 20.0
"""Speech that got no text is silenced within this time of redacted speech, since it may be more of the number.

The answer to a request is looked for as far."""
_UNCHECKED_PROBABILITY = 0.3
"""From this probability on, sound that got no text may be speech."""

_Mask = npt.NDArray[np.bool_]


def check_redaction(options: Options, flag: str) -> None:
    """Raise OptionError unless these options redact, and show where."""
    if not options.redact:
        raise OptionError(f"{flag} needs --redact, which says what to silence")
    if options.translate:
        raise OptionError(f"{flag} does not go with --translate and --redact, since a translation is not timed")
    if any(MARK.strip("[]").lower() in phrase.lower() for phrase in options.replace):
        raise OptionError(f"{flag} finds the speech to silence by {MARK}, so --replace must not change that")


def check_redacted_audio(path: Path, file: AudioFile) -> None:
    """Raise OptionError unless the redacted copy of `file` can be written to `path`."""
    if path.suffix[1:].lower() not in AUDIO_FORMATS:
        raise OptionError(f"{path} must end in {', '.join(f'.{each}' for each in AUDIO_FORMATS)}")
    check_writable(path)
    try:
        _opened(io.BytesIO(), path, file).close()
    except soundfile.SoundFileError as error:
        sound = f"{file.channel_count} channels at {file.sample_rate} Hz"
        raise OptionError(f"a {path.suffix} file cannot hold {sound}: use .wav") from error


async def find_silences(
    file: AudioFile,
    outcome: Outcome,
    activity: Activity,
    transcribe: Callable[[Iterator[Samples], Options], Awaitable[Sequence[Segment]]],
) -> _Mask:
    """Return the steps to silence: those that the transcript shows, and those found by a second hearing of the rest."""
    silenced, separate = silenced_steps(outcome.finals, activity), outcome.options.separate_channels

    def chunks() -> Iterator[Samples]:
        with file.reopened(None) as again:
            for chunk in silenced_audio(again, silenced, separate):
                yield chunk.T if separate else chunk[0]

    # The second hearing leaves out what only adds to a text.
    speakers: dict[str, Any] = {"speakers": False, "max_speakers": None, "diarization_threshold": None}
    options = replace(outcome.options, known_speakers={}, translate_to=(), broadcast=False, **speakers)
    return silenced | missed_steps(outcome.finals, await transcribe(chunks(), options), activity)


def silenced_steps(finals: Sequence[Segment], activity: Activity) -> _Mask:
    """Return whether to silence each step of `activity`, in its shape. Redacted speech is silent on every channel."""
    redacted, has_text = np.zeros((2, *activity.levels.shape), bool)
    finals = _with_misheard_answers_marked(finals)
    for channel in range(len(redacted)):
        segments = _on_channel(finals, channel)
        for span in _redacted_spans(segments):
            redacted[channel, steps(*_to_edges(span, activity, channel))] = True
        for segment in segments:
            has_text[channel, steps(segment.start - _UTTERANCE_GAP_S, segment.end + _UTTERANCE_GAP_S)] = True
    is_near = _widened(redacted.any(axis=0, keepdims=True), _UNCHECKED_REACH_S)
    unchecked = _widened(is_near & ~has_text & (activity.probabilities >= _UNCHECKED_PROBABILITY), _UTTERANCE_GAP_S)
    # Unchecked speech on one channel may be the echo of another, whose words must stay.
    everywhere = redacted.any(axis=0) | (unchecked.any(axis=0) & ~has_text.any(axis=0))
    return np.asarray(unchecked | everywhere)


def missed_steps(finals: Sequence[Segment], again: Sequence[Segment], activity: Activity) -> _Mask:
    """Return the further steps to silence after the second hearing, in the shape of `activity`.

    It may redact digits that the first took for other words. But a number that the first hearing read and kept is left
    alone, because the second lacks the answers that made it harmless.
    """
    kept = np.zeros(activity.levels.shape[1], bool)
    for word in (word for final in finals for word in final.words if any(map(str.isdecimal, word.text))):
        kept[steps(word.start, word.end)] = True
    again = [
        replace(final, text="", words=tuple(_unless_kept(word, kept) for word in _words(final)))
        for final in again
        if final.text.strip()
    ]
    missed = _disputed_steps(finals, again, kept, activity)
    for channel in range(len(missed)):
        for span in _redacted_spans(_on_channel(again, channel)):
            missed[:, steps(*_to_edges(span, activity, channel))] = True
    return missed


def _disputed_steps(finals: Sequence[Segment], again: Sequence[Segment], kept: _Mask, activity: Activity) -> _Mask:
    """Return the steps near private data in which the two hearings have different words, other than `kept` ones.

    The model can be sure of a word that it makes of a digit, but it seldom makes the same one twice.
    """
    agreed, disputed, private = np.zeros((3, *activity.levels.shape), bool)
    for channel in range(len(agreed)):
        hearings = [[word for final in _on_channel(each, channel) for word in final.words] for each in (finals, again)]
        for words, others in permutations(hearings):
            middles = defaultdict(list)
            for other in others:
                middles[letters(other.text)].append((other.start + other.end) / 2)
            for word in (word for word in words if MARK not in word.text):
                earliest, latest, own = word.start - _EARLY_END_S, word.end + _EARLY_END_S, steps(word.start, word.end)
                is_alike = any(earliest <= middle <= latest for middle in middles[letters(word.text)])
                (agreed if is_alike or kept[own].any() else disputed)[channel, own] = True
    for final in finals:
        private[:, steps(final.start, final.end)] |= MARK in final.text or _request_end(final.text) is not None
    is_near = _widened(private, _UNCHECKED_REACH_S)
    return _widened(is_near & disputed.any(axis=0), _EARLY_END_S) & ~_widened(agreed, _MARGIN_S)


def _on_channel(finals: Sequence[Segment], channel: int) -> list[Segment]:
    return [final for final in finals if (final.channel or 0) == channel and (final.words or final.text.strip())]


def _unless_kept(word: Word, kept: _Mask) -> Word:
    within = kept[steps(word.start, word.end)]
    return replace(word, text=word.text.replace(MARK, "")) if 2 * within.sum() > len(within) else word


def _with_misheard_answers_marked(finals: Sequence[Segment]) -> list[Segment]:
    """Mark the doubtful speech after a request for private data, and the phrases before the number that answers it.

    A number that the model misspells is no number in the text, but a listener would still understand it.
    """
    marked = sorted(finals, key=lambda final: final.start)
    requests = [(at, end) for at, final in enumerate(marked) if (end := _request_end(final.text)) is not None]
    for (first, request_end), (after, _) in pairwise([*requests, (len(marked), 0)]):
        asking = marked[first]
        asked = sum(start < request_end for start in accumulate((len(word.text) for word in asking.words), initial=0))
        numbers = [final for final in marked[first + 1 : after] if MARK in final.text]
        until = max(final.end for final in (asking, *numbers)) + _UNCHECKED_REACH_S
        answers = {
            at: marked[at].words[asked * (at == first) :] for at in range(first, after) if marked[at].start < until
        }
        # Once a number has come, one doubtful word is too weak a sign: a listener's "OK" is often one.
        least = 2 if numbers or MARK in asking.text[request_end:] else 1
        doubtful = [at for at, words in answers.items() if sum(map(_is_doubtful, words)) >= least]
        # The side that asks is spared if the other side answers.
        answering = {final.channel for final in (*numbers, *(marked[at] for at in doubtful))} - {asking.channel}
        # The model can be sure of the words that it makes of a first group, so phrases before the first number go too.
        soon = numbers and numbers[0].start - asking.end <= _UNCHECKED_REACH_S
        opening = range(first + 1, marked.index(numbers[0], first + 1)) if soon else ()
        for at in {*doubtful, *(at for at in opening if len(answers[at]) > 1)}:
            if not answering or marked[at].channel in answering:
                hidden = [replace(word, text=MARK) for word in answers[at]]
                marked[at] = replace(marked[at], words=(*marked[at].words[: -len(hidden)], *hidden))
    return marked


def _request_end(text: str) -> int | None:
    """Return where the text's last request for private data ends, if it has one."""
    names = {name for kind in KINDS.values() for name in kind.requests}
    return max((found.end() for name in names for found in pattern(name).finditer(folded(text))), default=None)


def _redacted_spans(segments: Sequence[Segment]) -> Iterator[Span]:
    """Yield the time that each run of redacted words may take, given the segments of one channel."""
    utterances: list[list[Segment]] = []
    for segment in segments:
        if not utterances or segment.start - utterances[-1][-1].end >= _UTTERANCE_GAP_S:
            utterances.append([])
        utterances[-1].append(segment)
    for utterance in utterances:
        words = [word for segment in utterance for word in _words(segment)]
        for is_redacted, run in groupby(range(len(words)), key=_hidden(words).__contains__):
            if is_redacted:
                first, last = (indices := list(run))[0], indices[-1]
                start, end = utterance[0].start, utterance[-1].end
                if first:
                    before = words[first - 1]
                    start = min(before.end, before.start + _longest_s(before))
                if last + 1 < len(words):
                    after = words[last + 1]
                    end = max(words[last].end + _EARLY_END_S - _MARGIN_S, after.start, after.end - _longest_s(after))
                yield Span(start - _MARGIN_S, end + _MARGIN_S)


def _hidden(words: Sequence[Word]) -> set[int]:
    """Return the places of the redacted words, and of all up to a doubtful one nearby: it may be a misspelled digit."""
    marks = {at for at, word in enumerate(words) if MARK in word.text}
    doubts = [at for at, word in enumerate(words) if _is_doubtful(word)]
    pairs = [sorted(pair) for pair in product(marks, doubts) if abs(pair[0] - pair[1]) <= _DOUBT_REACH_WORDS]
    return marks.union(*(range(first, last + 1) for first, last in pairs))


def _is_doubtful(word: Word) -> bool:
    return word.probability < DOUBTFUL_BELOW and MARK not in word.text


def _words(segment: Segment) -> Sequence[Word]:
    """Return the words, or the whole segment as one if they do not show all that is redacted in it."""
    is_timed = segment.words and sum(word.text.count(MARK) for word in segment.words) >= segment.text.count(MARK)
    return segment.words if is_timed else [Word(segment.text, segment.start, segment.end)]


def _longest_s(word: Word) -> float:
    return _WORD_S + _LETTER_S * sum(map(str.isalnum, word.text))


def _to_edges(span: Span, activity: Activity, channel: int) -> Span:
    """Move each end that lies in speech out to the nearest pause, if there is one within reach."""

    def pauses(around: float) -> list[Span]:
        reach = _EDGE_REACH_S + _LEAST_PAUSE_S
        return [
            each for each in activity.pauses(around - reach, around + reach, channel) if each.seconds >= _LEAST_PAUSE_S
        ]

    start = max(
        (min(each.end, span.start) for each in pauses(span.start) if each.start < span.start), default=span.start
    )
    end = min((max(each.start, span.end) for each in pauses(span.end) if each.end > span.end), default=span.end)
    return Span(start, end)


def _widened(mask: _Mask, seconds: float) -> _Mask:
    reach = round(seconds / STEP_S)
    counts = np.pad(mask, [(0, 0), (reach + 1, reach)]).cumsum(axis=1)
    return np.asarray(counts[:, 2 * reach + 1 :] > counts[:, : -2 * reach - 1])


def silenced_audio(file: AudioFile, silenced: _Mask, separate: bool, rate: int = SAMPLE_RATE) -> Iterator[Channels]:
    """Read a file that was just opened, and silence those steps. Raises AudioError."""
    # The sound fades within the steps on either side, since a sudden cut would click.
    gains, position = 1.0 - _widened(silenced, STEP_S), 0
    middles_s = (np.arange(gains.shape[1]) + 0.5) * STEP_S
    for chunk in file.read_channels(separate, rate=rate):
        times_s = np.arange(position, position := position + chunk.shape[1]) / rate
        near = steps(times_s[0] - 2 * STEP_S, times_s[-1] + 2 * STEP_S)
        if times_s[-1] > (len(middles_s) + 1) * STEP_S:
            raise AudioError(f"{file.name} has grown since it was transcribed")
        yield chunk * np.array([np.interp(times_s, middles_s[near], row[near]) for row in gains], np.float32)


def write_redacted_audio(path: Path, file: AudioFile, silenced: _Mask, warn: Callable[[str], None]) -> None:
    """Read the track of a file again and write it, with nothing else of that file. Raises WhisperLiveError."""
    try:
        with file.reopened(None) as again, replacing(path) as temporary:
            with closing(_opened(temporary, path, file, silenced.shape[1] * STEP_S)) as copy:
                for chunk in silenced_audio(again, silenced, separate=True, rate=file.sample_rate):
                    copy.write(chunk.T.clip(-1, 1))
            back_up(path, warn, redacts=True)
    except (OSError, soundfile.SoundFileError) as error:
        raise WhisperLiveError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from error


def _opened(target: Path | BinaryIO, path: Path, file: AudioFile, seconds: float = 0) -> soundfile.SoundFile:
    form = path.suffix[1:].upper()
    if form == "WAV" and 2 * seconds * file.sample_rate * file.channel_count > _LARGEST_WAV_BYTES:
        form = "RF64"
    return soundfile.SoundFile(target, "w", file.sample_rate, file.channel_count, format=form)
