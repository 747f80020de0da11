"""What the events of one stream add up to: its text, how that was made, and what it lacks."""

import os
from bisect import bisect_right
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

import whisper_live
from whisper_live.client.events import Event, Final, Notice, Ready, Translation
from whisper_live.client.options import Options, kinds_to_redact
from whisper_live.models.names import STOCK_MODELS
from whisper_live.transcripts import Segment, timestamp
from whisper_live.transcripts.reading import JSON_FORMAT_VERSION

_SPEAKERS_FAILED = "Speakers are not labelled"
"""How the server's warning begins when it has given up on speaker labels."""


def date_of_file(path: Path) -> str:
    """Return the day on which the file was last written, which for a recording is usually the day that it was made."""
    return date.fromtimestamp(path.stat().st_mtime).isoformat()


def heading_of(source: object, live: bool, title: str | None = None) -> dict[str, str | None]:
    """Return a transcript's `title` and `date`. A file gives its name and its day, and live audio the time now."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # noqa: PTH113  Path raises for a long URL.
        return {"title": title or Path(source).stem, "date": date_of_file(Path(source))}
    now = datetime.now().astimezone()
    return {"title": title, "date": now.isoformat(timespec="seconds") if live else now.date().isoformat()}


class Outcome:
    def __init__(self, options: Options, heading: Mapping[str, str | None]) -> None:
        self.options = options
        self._heading = heading
        self.finals: list[Segment] = []
        self.translations: dict[str, list[Segment]] = {tag: [] for tag in options.translation_tags}
        self._models: list[str] = []
        """The models that ran. A resume may reach a server that has another."""
        self._redact = list(kinds_to_redact(options.redact))
        """This also gets the kinds that the server redacts for every client."""
        self.notices: list[str] = []

    def add(self, event: Event) -> None:
        match event:
            case Ready(model=model, redact=redact):
                self._models += [model] if model and model not in self._models else []
                self._redact += [kind for kind in redact if kind not in self._redact]
            case Final(segment):
                self.finals.append(segment)
            case Translation(segment):
                self.translations.setdefault(str(segment.language), []).append(segment)
            case Notice(message):
                self.notices.append(message)

    @property
    def origin(self) -> dict[str, Any]:
        """The keys of a JSON transcript that say what it is of, and how it was made."""
        options = self.options.described() | ({"redact": self._redact} if self._redact else {})
        made = {"model": ", ".join(self._models) or None, "version": whisper_live.__version__, "options": options}
        return {"format_version": JSON_FORMAT_VERSION, **self._heading, **made}

    @property
    def stand_in_fault(self) -> str | None:
        """A message if another model ran than the one that was asked for."""
        wanted = self.options.model or ""
        others = [name for name in self._models if STOCK_MODELS.get(name, name) != STOCK_MODELS.get(wanted, wanted)]
        return f"the model {others[0]} stood in for {wanted}" if wanted and others else None

    @property
    def speaker_fault(self) -> str | None:
        failed = any(notice.startswith(_SPEAKERS_FAILED) for notice in self.notices)
        unlabelled = failed and any(final.speaker is None for final in self.finals)
        return "the speakers could not be labelled" if unlabelled else None

    def translation_fault(self, language: str) -> str | None:
        """A message if some finals have no translation into the language."""
        spans: dict[int | None, list[Segment]] = {}
        for each in self.translations[language]:
            spans.setdefault(each.channel, []).append(each)

        def is_translated(final: Segment) -> bool:
            # A final that was joined at a resume has other times than its translation, so an overlap is enough.
            some = spans.get(final.channel, [])
            at = bisect_right(some, final.start, key=lambda each: each.start)
            nearest = some[max(at - 1, 0) : at + 1]
            return any(
                each.start == final.start or (each.start < final.end and final.start < each.end) for each in nearest
            )

        if not (missing := [final for final in self.finals if final.text.strip() and not is_translated(final)]):
            return None
        return (
            f"some text was not translated into {language}: {len(missing)} of {len(self.finals)} segments, "
            f"the first at {timestamp(missing[0].start)}"
        )

    @property
    def faults(self) -> list[str]:
        """A message for each part of the result that was asked for and is missing."""
        return list(filter(None, [self.speaker_fault, *map(self.translation_fault, self.translations)]))
