"""Transcripts to read or to sort: Markdown, Word and CSV. Each joins a speaker's segments into longer stretches."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from whisper_live.transcripts.segments import Segment, label, missing_space, printable, timestamp

_PARAGRAPH_PAUSE_SECONDS = 3.0
"""A longer pause starts a new paragraph."""
_PARAGRAPH_CHARACTERS = 600
"""A paragraph takes no further segment once it is this long."""
_CELL_CHARACTERS = 30_000
"""A longer turn continues in the next row, because Excel's cells hold 32,767 characters."""
_DEFAULT_TITLE = "Transcript"


@dataclass(slots=True)
class _Stretch:
    """Consecutive segments of one speaker."""

    name: str | None
    start: float
    end: float
    text: str
    language: str | None


class _Paragraphs:
    def __init__(self) -> None:
        self._stretches: list[_Stretch] = []

    def add(self, segment: Segment) -> None:
        if not (text := printable(segment.text)).strip():
            return
        last = self._stretches[-1] if self._stretches else None
        if last and last.name == label(segment) and self._continues(last, segment):
            last.end, last.text = max(last.end, segment.end), last.text + missing_space(text) + text
        else:
            self._stretches.append(_Stretch(label(segment), segment.start, segment.end, text, segment.language))

    def _continues(self, last: _Stretch, segment: Segment) -> bool:
        is_close = segment.start - last.end <= _PARAGRAPH_PAUSE_SECONDS
        return is_close and len(last.text) < _PARAGRAPH_CHARACTERS and last.language == segment.language

    def _heading(self, origin: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
        """Return the title, and those of the facts below it that are known."""
        names = dict.fromkeys(each.name for each in self._stretches if each.name)
        separator = "; " if any("," in name for name in names) else ", "
        date = re.sub(r"T(\d\d:\d\d).*", r" \1", printable(origin.get("date") or ""))
        facts = {"Date": date, "Attendees": separator.join(names)}
        title = printable(origin.get("title") or "").strip() or _DEFAULT_TITLE
        return title, {name: value for name, value in facts.items() if value}


class Markdown(_Paragraphs):
    def content(self, origin: Mapping[str, Any], will_grow: bool) -> str:
        title, facts = self._heading(origin)
        blocks = [f"# {_escaped(title)}", *(f"**{name}:** {_escaped(value)}" for name, value in facts.items())]
        for each in self._stretches:
            speaker = f"**{_escaped(each.name)}** " if each.name else ""
            blocks.append(f"{speaker}({_clock(each.start)}) {_escaped(each.text.strip())}")
        return "\n\n".join(blocks) + "\n"


class WordDocument(_Paragraphs):
    """It keeps the document between two saves, and writes only the paragraphs that are new."""

    def __init__(self) -> None:
        import docx  # It takes a while to import, and most commands write no document.

        super().__init__()
        self._document = docx.Document()
        properties = self._document.core_properties
        properties.author = properties.comments = ""  # The library's template names the library.
        self._title, self._facts = self._document.add_heading(level=0), self._document.add_paragraph()
        self._paragraphs: list[Any] = []

    def content(self, origin: Mapping[str, Any], will_grow: bool) -> bytes:
        title, facts = self._heading(origin)
        self._title.text = title
        self._facts.text = ""
        for at, (name, value) in enumerate(facts.items()):
            self._facts.add_run("\n" * bool(at) + f"{name}: ").bold = True
            self._facts.add_run(value)
        for at in range(max(len(self._paragraphs) - 1, 0), len(self._stretches)):
            if at == len(self._paragraphs):
                self._paragraphs.append(self._document.add_paragraph())
            _fill(self._paragraphs[at].clear(), self._stretches[at])
        self._document.save(saved := io.BytesIO())
        return _without_file_times(saved)


class Table(_Paragraphs):
    """A CSV file with a row for each turn. Text that has no speakers gets a row for each paragraph."""

    def _continues(self, last: _Stretch, segment: Segment) -> bool:
        if last.name is None:
            return super()._continues(last, segment)
        return len(last.text) + len(segment.text) < _CELL_CHARACTERS

    def content(self, origin: Mapping[str, Any], will_grow: bool) -> str:
        rows = [
            (timestamp(each.start), timestamp(each.end), _inert(each.name or ""), _inert(each.text.strip()))
            for each in self._stretches
        ]
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([("start", "end", "speaker", "text"), *rows])
        return "\ufeff" + text.getvalue()  # Without the byte order mark, Excel does not read the file as UTF-8.


def _clock(seconds: float) -> str:
    return timestamp(seconds).partition(".")[0]


def _escaped(text: str) -> str:
    """Escape what Markdown would take for markup within a line. Brackets are harmless unless a link follows."""
    return re.sub(r"[\\`*_<~]|(?<=\])\(|&(?=#?\w+;)|#$", r"\\\g<0>", text)


def _inert(cell: str) -> str:
    """Put an apostrophe where a spreadsheet would start a formula. In many countries a semicolon starts a cell too."""
    return re.sub(r'(^|;)(?="?[=+\-@\uff1d\uff0b\uff0d\uff20])', r"\1'", cell)


def _fill(paragraph: Any, stretch: _Stretch) -> None:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    if stretch.name:
        paragraph.add_run(f"{stretch.name} ").bold = True
    paragraph.add_run(f"({_clock(stretch.start)}) ", "Subtle Emphasis")
    run = paragraph.add_run(stretch.text.strip())
    directions = (unicodedata.bidirectional(character) for character in stretch.text)
    if next((each for each in directions if each in ("L", "R", "AL")), "L") != "L":
        run.font.rtl = True
        if not paragraph.paragraph_format.element.xpath("w:pPr/w:bidi"):
            paragraph.paragraph_format.element.get_or_add_pPr().append(OxmlElement("w:bidi"))
    if stretch.language:  # Or the spelling of every language is checked as English.
        run.element.get_or_add_rPr().append(OxmlElement("w:lang", {qn("w:val"): printable(stretch.language)}))


def _without_file_times(archive: io.BytesIO) -> bytes:
    """Return a ZIP file whose bytes depend on its content alone, so that the same text again needs no backup."""
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return copy.getvalue()
