"""The result of `whisper-live evaluate`. The fields of these classes are the keys of its JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from whisper_live.evaluation.chance import FEWEST_SAMPLES, SIGNIFICANCE, corrected, interval, p_value
from whisper_live.evaluation.scoring import UNITS, Diff, Unit, diff_of, error_rate
from whisper_live.evaluation.terms import MissedTerm, missed_terms
from whisper_live.recognition.chinese import in_script
from whisper_live.recognition.languages import CHINESE_TAGS
from whisper_live.transcripts import printable
from whisper_live.transcripts.breaks import guess_language

FORMAT_VERSION = 1
_MOST_TERMS = 30
"""A longer list of hotwords finds fewer of its terms."""
_SHOWN_DIFFERENCES = 8
"""The most that are printed for one recording. The JSON has them all."""
_SHOWN_CHARACTERS = 60
"""A longer side of a difference is cut short in print."""
_RATE_NAMES: dict[Unit, str] = {"word": "WER", "character": "CER"}


@dataclass(frozen=True, slots=True)
class Hearing:
    """What one model made of one recording."""

    text: str
    language: str | None
    """That of most of the speech, by the model's account."""
    audio_s: float
    lags_s: Sequence[float]
    """For each final of a live run, the time from the end of its speech to its arrival."""


@dataclass(slots=True)
class Trial:
    """One model's run over the recordings."""

    model: str
    hearings: dict[str, Hearing] = field(default_factory=dict)
    """By the recording's name."""
    took_s: float = 0.0


@dataclass(frozen=True, slots=True)
class FileScore:
    recording: str
    error_rate: float | None
    errors: int
    length: int
    text: str
    differences: list[dict[str, str]]


@dataclass(frozen=True, slots=True)
class Score:
    """One model's errors on all the recordings that are scored in one unit. Rates are in percent."""

    model: str
    unit: Unit
    error_rate: float | None
    interval: tuple[float, float] | None
    length: int
    substitutions: int
    deletions: int
    insertions: int
    times_real_time: float | None
    final_lag_s: tuple[float, float] | None
    """For a live run: the median and the 95th percentile."""
    files: list[FileScore]
    """The worst come first."""


@dataclass(frozen=True, slots=True)
class Comparison:
    better: str
    """The model with fewer errors, or the first of two with as many."""
    worse: str
    unit: Unit
    fewer_errors: int
    p_value: float
    significant: bool


@dataclass(frozen=True, slots=True)
class Report:
    live: bool
    audio_s: float
    transcripts: dict[str, str]
    """Maps each recording that was scored to the file that it was scored against."""
    scores: list[Score]
    comparisons: list[Comparison]
    missed_terms: list[MissedTerm]

    def as_json(self, **more: Any) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self), **more}, ensure_ascii=False)

    def lines(self, worst_count: int) -> Iterator[str]:
        """Yield the report for a reader, with the differences in each model's `worst_count` worst recordings."""
        heading = f"{_count(len(self.transcripts), 'recording')}, {self.audio_s / 60:.1f} minutes"
        yield f"{heading}, transcribed {'live' if self.live else 'as files'}"
        for unit in UNITS:
            if scores := [score for score in self.scores if score.unit == unit]:
                yield from ("", *_table(scores, self.live), "", _basis(scores[0]))
                yield from (_verdict(each) for each in self.comparisons if each.unit == unit)
        for score in self.scores:
            if worst := [file for file in score.files[:worst_count] if file.errors]:
                yield from (
                    "",
                    f"Worst {_RATE_NAMES[score.unit]} of {printable(score.model)}, as [transcript -> model]:",
                )
                yield from (line for file in worst for line in _differences(file, score.unit))
        if self.missed_terms:
            terms = ", ".join(f"{each.term} ({each.missed} of {each.spoken})" for each in self.missed_terms)
            yield from ("", f"Most-missed terms: {printable(terms)}")


def build_report(
    references: Mapping[str, tuple[str, str]],
    trials: Sequence[Trial],
    live: bool,
    language: str | None = None,
    unit: Unit | None = None,
) -> Report:
    """Score the trials. `references` maps each recording to its transcript's name and text; all trials have heard it.

    Without `language`, a recording is normalised for the language that most models heard, and alike for every model.
    """
    diffs: dict[str, list[Diff]] = {}
    for name, (_, reference) in references.items():
        hearings = [trial.hearings[name] for trial in trials]
        heard = Counter(each.language for each in hearings if each.language)
        spoken = language or max(heard, key=heard.__getitem__, default=None) or guess_language(reference)
        # Whisper mixes the two scripts of Chinese, which is no error of hearing.
        script = _chinese_script(reference) if spoken in ("zh", "yue") else None
        diffs[name] = [diff_of(reference, in_script(each.text, script), spoken, unit) for each in hearings]
    scores, comparisons = [], []
    for counted in UNITS:
        if names := [name for name in references if diffs[name][0].unit == counted]:
            columns = {trial.model: [diffs[name][at] for name in names] for at, trial in enumerate(trials)}
            scores += [_score(trial, names, columns[trial.model], live) for trial in trials]
            comparisons += _compare(columns, counted)
    terms = missed_terms((reference, diffs[name]) for name, (_, reference) in references.items())
    audio_s = round(sum(trials[0].hearings[name].audio_s for name in references), 1)
    transcripts = {name: transcript for name, (transcript, _) in references.items()}
    return Report(live, audio_s, transcripts, scores, comparisons, terms[:_MOST_TERMS])


def _chinese_script(text: str) -> str:
    """Return the tag of the script in which the text changes least."""
    return min(CHINESE_TAGS, key=lambda tag: Levenshtein.distance(text, in_script(text, tag)))


def _score(trial: Trial, names: Sequence[str], diffs: Sequence[Diff], live: bool) -> Score:
    files = [
        FileScore(
            name,
            error_rate([each]),
            each.errors,
            len(each.reference),
            trial.hearings[name].text,
            [difference._asdict() for difference in each.differences()],
        )
        for name, each in zip(names, diffs, strict=True)
    ]
    kinds = Counter(edit.tag for each in diffs for edit in each.edits)
    lags_s = [lag_s for name in names for lag_s in trial.hearings[name].lags_s]
    return Score(
        trial.model,
        diffs[0].unit,
        error_rate(diffs),
        interval(diffs),
        sum(file.length for file in files),
        kinds["replace"],
        kinds["delete"],
        kinds["insert"],
        None if live else round(sum(each.audio_s for each in trial.hearings.values()) / trial.took_s, 2),
        tuple(np.percentile(lags_s, [50, 95]).round(2).tolist()) if live and lags_s else None,
        sorted(files, key=lambda file: (-file.errors / max(file.length, 1), -file.errors)),
    )


def _compare(columns: Mapping[str, Sequence[Diff]], unit: Unit) -> list[Comparison]:
    errors = {model: sum(each.errors for each in column) for model, column in columns.items()}
    pairs = list(combinations(sorted(errors, key=errors.__getitem__), 2))
    p_values = corrected([p_value(columns[better], columns[worse]) for better, worse in pairs])
    return [
        Comparison(better, worse, unit, errors[worse] - errors[better], p, p < SIGNIFICANCE)
        for (better, worse), p in zip(pairs, p_values, strict=True)
    ]


def _table(scores: Sequence[Score], live: bool) -> Iterator[str]:
    speed = "final lag p50 / p95" if live else "speed"
    rows = [("model", _RATE_NAMES[scores[0].unit], "95% interval", "wrong", "missing", "extra", speed)]
    for score in scores:
        bounds = "{:.2f} to {:.2f}".format(*score.interval) if score.interval else "-"
        lag = "{:.2f} / {:.2f} s".format(*score.final_lag_s) if score.final_lag_s else "-"
        counts = str(score.substitutions), str(score.deletions), str(score.insertions)
        speed = lag if live else f"{score.times_real_time:.1f} x real time"
        rows.append((printable(score.model), _percent(score.error_rate), bounds, *counts, speed))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for model, *cells in rows:
        yield "  ".join([model.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def _basis(score: Score) -> str:
    basis = f"Of {_count(score.length, score.unit)} in {_count(len(score.files), 'recording')}."
    if len(score.files) < FEWEST_SAMPLES:
        basis += f" With under {FEWEST_SAMPLES} recordings, this says little about other speakers."
    return basis


def _verdict(comparison: Comparison) -> str:
    better, worse = printable(comparison.better), printable(comparison.worse)
    if not comparison.fewer_errors:
        return f"{better} and {worse} make as many errors."
    chance = "That is more than chance" if comparison.significant else "That may be chance"
    p = f"p = {comparison.p_value:.3f}" if comparison.p_value >= 0.001 else "p < 0.001"
    return f"{better} makes {_count(comparison.fewer_errors, 'error')} fewer than {worse}. {chance} ({p})."


def _differences(file: FileScore, unit: Unit) -> Iterator[str]:
    counts = f"{_count(file.errors, 'error')} in {_count(file.length, unit)}"
    yield f"  {printable(file.recording)}: {_percent(file.error_rate)}, {counts}"
    longest = sorted(file.differences, key=lambda each: -max(len(each["reference"]), len(each["text"])))
    for each in longest[:_SHOWN_DIFFERENCES]:
        change = f"{_shortened(each['reference'])} -> {_shortened(each['text'])}".strip()
        yield "    " + printable(f"{each['before']} [{change}] {each['after']}").strip()
    if len(longest) > _SHOWN_DIFFERENCES:
        yield f"    and {len(longest) - _SHOWN_DIFFERENCES} more"


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.2f}%"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
