"""Puts the page together. All text passes through `_text`, and the page's policy lets no other script run."""

import base64
import hashlib
import html
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import soundfile

from whisper_live.audio import SAMPLE_RATE, Channels, to_seconds
from whisper_live.audio.activity import STEP_S, Activity, Span
from whisper_live.client.explain.meanings import MEANINGS
from whisper_live.client.explain.timeline import ROW_S, clock, rules_of, spans_of, timeline
from whisper_live.recognition.rules import Rule
from whisper_live.recognition.trace import Reading, Trace, Window
from whisper_live.transcripts import Segment, Word, printable
from whisper_live.transcripts.segments import DOUBTFUL_BELOW, speaker_name

_WORD_REACH_S = 0.3
"""Speech this near a word is counted as that word's, since word times are rough."""
_LEAST_WORDLESS_S = 0.2
"""A shorter stretch of speech without words is not marked."""
_COMPRESSION = 0.7
"""libsndfile's level for the MP3 of the sound. It gives about 50 kbit/s."""
_LEGEND = {
    "speech": "The detector heard speech (the line is its probability)",
    "doubt": f"A word's probability is under {DOUBTFUL_BELOW}",
    "fault": "Speech with no words",
    "window": "A window, which the model read (orange if a rule fired)",
}
"""By the name of a colour in page.css."""


@dataclass(frozen=True, slots=True)
class Explanation:
    origin: Mapping[str, Any]
    """As a JSON transcript has it. If its options redact, the page shows no text but that of the finals."""
    finals: Sequence[Segment]
    traces: Sequence[Trace]
    """One for each channel of `activity`."""
    activity: Activity
    warnings: Sequence[str] = ()

    def page(self, sound: Iterable[Channels]) -> str:
        """Return the HTML. It holds `sound`, which the caller has redacted, as it has `activity`."""
        script, style = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css"))
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = f"default-src 'none'; media-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
        title, redacts = _text(self.origin["title"]), "redact" in self.origin["options"]
        channels = [_Channel(self, channel, redacts) for channel in range(len(self.traces))]
        options = ", ".join(f"{name}: {value}" for name, value in self.origin["options"].items())
        made = f"{self.origin['model']}, whisper-live {self.origin['version']}. {options}"
        redaction = "This page is redacted: that speech is silent, and the model's own texts are withheld."
        legend = (f'<li><i class="key" style="background: var(--{key})"></i> {text}' for key, text in _LEGEND.items())
        rows = (
            f"<section><h2>{clock(start, 0)}</h2>{''.join(channel.row(start) for channel in channels)}</section>"
            for start in range(0, max(math.ceil(self.activity.seconds - 2 * STEP_S), 1), ROW_S)
        )
        return "\n".join([
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            f'<meta name="viewport" content="width=device-width"><title>{title}</title><style>{style}</style>',
            f"<main><h1>How <bdi>{title}</bdi> was transcribed</h1>",
            f'<p class="faint">{_text(made)}</p>',
            *(f'<p class="fault">{_text(each)}</p>' for each in [*[redaction] * redacts, *self.warnings]),
            *(line for channel in channels for line in channel.summary()),
            f'<ul class="legend">{"".join(legend)}</ul>',
            '<p class="faint">Each word has its probability in percent. Click it, or the timeline, to hear it.</p>',
            f'<audio controls src="data:audio/mpeg;base64,{_mp3_in_base64(sound)}"></audio>',
            *rows,
            f"</main><script>{script}</script></html>\n",
        ])  # fmt: skip


class _Channel:
    def __init__(self, explanation: Explanation, channel: int, redacts: bool) -> None:
        self._activity, self._channel, self._redacts = explanation.activity, channel, redacts
        self._trace, self._is_one_of_several = explanation.traces[channel], len(explanation.traces) > 1
        self._finals = [final for final in explanation.finals if (final.channel or 0) == channel and final.text.strip()]
        self._words = [word for final in self._finals for word in _words(final)]
        self._windows = dict(enumerate(sorted(self._trace.windows, key=lambda window: window.spans[0].start), 1))
        self._wordless = list(self._speech_without_words())

    def _speech_without_words(self) -> Iterator[Span]:
        ends = [0.0, *(word.end + _WORD_REACH_S for word in self._words)]
        starts = [*(word.start - _WORD_REACH_S for word in self._words), self._activity.seconds]
        for end, start in zip(ends, starts, strict=True):
            speech = self._activity.speech(end, start, self._channel)
            if sum(span.seconds for span in speech) >= _LEAST_WORDLESS_S:
                yield Span(speech[0].start, speech[-1].end)

    def summary(self) -> Iterator[str]:
        doubtful = sum(word.probability < DOUBTFUL_BELOW for word in self._words)
        name = f"Channel {self._channel + 1}: " * self._is_one_of_several
        yield f"<p>{name}{len(self._words)} words, of which {doubtful} are doubtful. Windows: {len(self._windows)}.</p>"
        if self._wordless:
            links = (self._link(span.start, f"{clock(span.start)} to {clock(span.end)}") for span in self._wordless)
            yield f"<p>Speech with no words: {', '.join(links)}.</p>"
        places: dict[Rule, list[str]] = {}
        for window in self._windows.values():
            for rule in dict.fromkeys(rules_of(window)):
                places.setdefault(rule, []).append(self._link(start := spans_of(window)[0].start, clock(start)))
        for rule, links_of_rule in places.items():
            yield f"<p>{_rule(rule)} At {', '.join(links_of_rule)}.</p>"

    def _link(self, seconds: float, text: str) -> str:
        return f'<a href="#at-{self._channel}-{int(seconds // ROW_S * ROW_S)}">{text}</a>'

    def row(self, start: int) -> str:
        end = start + ROW_S
        windows = {
            number: window
            for number, window in self._windows.items()
            if start < spans_of(window)[-1].end and spans_of(window)[0].start < end
        }
        words = [word for word in self._words if start < word.end and word.start < end]
        fired = dict.fromkeys((int(to_seconds(sample)), rule) for sample, rule in self._trace.detector_rules)
        return "\n".join([
            f'<div id="at-{self._channel}-{start}">',
            f"<h3>Channel {self._channel + 1}</h3>" * self._is_one_of_several,
            timeline(start, self._activity, self._channel, windows, words, self._wordless),
            *(_final(final) for final in self._finals if start <= final.start < end),
            *(f"<p><time>Near {clock(at, 0)}</time> {_rule(rule)}</p>" for at, rule in fired if start <= at < end),
            *(self._window(*each) for each in windows.items() if spans_of(each[1])[0].start >= start),
            "</div>",
        ])  # fmt: skip

    def _window(self, number: int, window: Window) -> str:
        spans, rules = spans_of(window), rules_of(window)
        steps = [f"The model read: {self._quote(s.text)}" if isinstance(s, Reading) else _rule(s) for s in window.steps]
        if result := window.result:
            doubt = "" if result.reliable else " It still fails a check."
            steps.append(f"Result ({_text(result.language)}): {self._quote(result.text)}{doubt}")
        else:
            steps.append("It failed or was cancelled.")
        items = "".join(f"<li>{step}</li>" for step in [*steps, *map(_rule, dict.fromkeys(window.later_rules))])
        heading = f"Window {number}, {clock(spans[0].start)} to {clock(spans[-1].end)}"
        return f"<details{' open' * bool(rules)}><summary>{heading}</summary><ol>{items}</ol></details>"

    def _quote(self, text: str) -> str:
        """Any pass may have a number that the finals lack, so with redaction none is shown."""
        if not text.strip():
            return "<i>nothing</i>"
        return "<i>withheld</i>" if self._redacts else f"<q><bdi>{_text(text.strip())}</bdi></q>"


def _words(final: Segment) -> Sequence[Word]:
    return final.words or [Word(final.text, final.start, final.end)]


def _final(final: Segment) -> str:
    words = "".join(
        f'<span data-start="{word.start}"{" class=doubtful" * (word.probability < DOUBTFUL_BELOW)}>{_text(word.text)}'
        f"<sub>{100 * word.probability:.0f}</sub></span>"
        for word in _words(final)
    )
    name = f"<b><bdi>{_text(speaker)}</bdi></b> " if (speaker := speaker_name(final)) else ""
    return f"<p><time>{clock(final.start)}</time> {name}<bdi>{words}</bdi></p>"


def _rule(rule: Rule) -> str:
    return f"<code>{rule}</code> {MEANINGS.get(rule, '')}"


def _text(text: str) -> str:
    return html.escape(printable(text))


def _mp3_in_base64(sound: Iterable[Channels]) -> str:
    """Mix the channels. The bit rate is constant, because a browser can then seek exactly."""
    settings = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": _COMPRESSION}
    with soundfile.SoundFile(content := io.BytesIO(), "w", SAMPLE_RATE, 1, **settings) as file:
        for chunk in sound:
            file.write(chunk.mean(axis=0).clip(-1, 1))
    return base64.b64encode(content.getvalue()).decode()
