"""Reads `--hotwords_file`: a typed list of terms, or a table that a spreadsheet has saved."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from whisper_live.errors import OptionError
from whisper_live.recognition.hotwords import in_quotes, quoted
from whisper_live.transcripts.decoding import decode_text, parse_file

_TERM_HEADING = re.compile(
    r"(hot|key|custom |boosted )?[ _-]?(word|term|phrase|name)s?|vocab(ulary)?|glossary|text"
    r"|begriffe?|wort|wörter|namen|termes?|mots?|noms?|términos?|palabras?|nombres?",
    re.IGNORECASE,
)
"""The headings of a column of terms."""
_WEIGHT_HEADING = re.compile(r"weights?|boost|intensifier|score|gewicht(ung)?|poids|peso", re.IGNORECASE)
"""The headings of a column of weights."""
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?"
"""A weight. Many spreadsheets write a decimal comma."""
_COMMENT = re.compile(r'^[^\S\n]*(#|"# ).*|[^\S\n]#[^\S\n][^"\n]*$', re.MULTILINE)
"""A line that starts with #, or the end of one from a # that stands alone. So `C#` and `Ward #3` are terms."""
_MAX_TITLE_ROWS = 4
"""How many rows may stand above a table's header."""
_TITLE = re.compile(rf"\A(.*\n){{1,{_MAX_TITLE_ROWS}}}?\W*\n(?=({_TERM_HEADING.pattern})\n)", re.IGNORECASE)
"""The rows above the header of a single column. Only an empty row after them tells them from terms."""


class _Cell(NamedTuple):
    text: str
    weight: str = ""

    @property
    def entry(self) -> str:
        """The term as the `hotwords` option spells it."""
        return f"{in_quotes(self.text)}:{self.weight}" if self.weight else quoted(self.text)

    @property
    def is_number(self) -> bool:
        return re.fullmatch(_NUMBER, self.text) is not None

    def weighted_by(self, cell: "_Cell") -> "_Cell":
        return self._replace(weight=cell.text.replace(",", ".")) if cell.is_number else self


@dataclass(frozen=True, slots=True)
class HotwordsFile:
    path: str
    entries: tuple[str, ...]
    """Each term as the `hotwords` option spells it: in quotes if it needs them, and with its weight."""
    header: str
    """The row that was taken for the table's header, if any."""

    @property
    def summary(self) -> str:
        """A line from which the user can tell that the file was read as they meant it."""
        shown = ", ".join(self.entries[:3]) + ", ..." * (len(self.entries) > 3)
        header = f" Its header, {self.header!r}, is left out." if self.header else ""
        return f"Hotwords in {self.path}: {len(self.entries)} ({shown}).{header}"


def read_hotwords(path: str) -> HotwordsFile:
    """Raises OptionError if the file cannot be read, or has no terms."""
    # The summary shows whether a guessed encoding was right, so that needs no warning.
    text = parse_file(Path(path).expanduser(), decode_text, lambda _: None)
    header, terms = _terms("\n".join(text.splitlines()), Path(path).suffix.lower() in (".csv", ".tsv"))
    if not (entries := tuple(dict.fromkeys(term.entry for term in terms if any(map(str.isalnum, term.text))))):
        raise OptionError(f"{path} has no terms")
    return HotwordsFile(path, entries, ", ".join(cell.text for cell in header if cell.text))


def _terms(text: str, is_spreadsheet: bool) -> tuple[list[_Cell], list[_Cell]]:
    """Return the header, if there is one, and the terms. Below a header, only terms and weights are read."""
    text = re.sub(r"\Asep=.\n", "", _COMMENT.sub("", text))  # Excel may name its separator in a first line.
    text = _TITLE.sub("", text) if is_spreadsheet else text
    lines = [line for line in re.sub(r'"[^"]*"', "_", text).splitlines() if line.strip()]
    # Commas come last, since a table with another separator may have them inside its cells.
    separator = next((each for each in "\t;" if 2 * sum(each in line for line in lines) > len(lines)), ",")
    rows = _rows(text, separator)
    if (at := _header_index(rows, is_spreadsheet)) is None:
        if _has_weights(rows, is_spreadsheet):
            return [], [row[0].weighted_by(row[-1]) if len(row) > 1 else row[0] for row in rows]
        return [], [cell for row in (rows if is_spreadsheet else _rows(text, ",;\t")) for cell in row]
    header, body = rows[at], rows[at + 1 :]
    if len(header) == 1:
        return header, [cell for row in body for cell in row]
    first_column = next(index for index, cell in enumerate(header) if cell.text)
    term_columns = _columns(header, _TERM_HEADING) or [first_column]
    weight_column = [*_columns(header, _WEIGHT_HEADING), 1 if _has_weights(body, is_spreadsheet) else len(header)][0]
    cells = [dict(enumerate(row)) for row in body]
    return header, [
        row[column].weighted_by(row.get(weight_column, _Cell("")))
        for row in cells
        for column in term_columns
        if column in row
    ]


def _rows(text: str, separators: str) -> list[list[_Cell]]:
    """Split the text as CSV, but let a weight follow a term's quotes. Empty rows and last cells are left out."""
    in_quotes = r'[^\S\t\n]*["“]((?:[^"“”]|"")*)["”](?::([-+.\d]+))?[^\S\t\n]*'
    rows: list[list[_Cell]] = [[]]
    for inside, weight, bare, end in re.findall(
        rf"(?:{in_quotes}|([^{separators}\n]*))([{separators}\n])", f"{text}\n"
    ):
        term = " ".join((inside.replace('""', '"') or bare).split())
        # After a digit a colon is part of the term, as in "John 3:16".
        if not weight and (weighted := re.fullmatch(rf"(.*[^\d\s]) ?: ?({_NUMBER})", term)):
            term, weight = weighted[1], weighted[2].replace(",", ".")
        rows[-1].append(_Cell(term, weight))
        if end == "\n":
            while rows[-1] and not rows[-1][-1].text:
                rows[-1].pop()
            rows.append([])
    return list(filter(None, rows))


def _header_index(rows: list[list[_Cell]], is_spreadsheet: bool) -> int | None:
    """A header is known by its words, or by having no number above a column of weights."""
    for at, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        terms, weights = _columns(row, _TERM_HEADING), _columns(row, _WEIGHT_HEADING)
        # "Word, Excel" in a typed list is two terms, and so is "Word" below other terms.
        is_named = terms and (is_spreadsheet or len(terms + weights) == len(row))
        is_first = all(len(above) < len(row) for above in rows[:at]) or (terms and weights)
        if is_named and is_first and (is_spreadsheet or len(rows) > 1):
            return at
    at, row = next(((at, row) for at, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]) if len(row) > 1), (0, []))
    return at if len(row) == 2 and not row[1].is_number and _has_weights(rows[at + 1 :], is_spreadsheet) else None


def _columns(header: list[_Cell], heading: re.Pattern[str]) -> list[int]:
    return [index for index, cell in enumerate(header) if heading.fullmatch(cell.text.strip(":*"))]


def _has_weights(rows: list[list[_Cell]], is_spreadsheet: bool) -> bool:
    """Whether the rows have a second column with only numbers in it, and no third.

    In a typed list most rows must have one, since "Boeing, 747" may be two terms.
    """
    wide = [row for row in rows if len(row) > 1]
    is_common = len(wide) > (0 if is_spreadsheet else max(len(rows) / 2, 1))
    return is_common and all(len(row) == 2 and row[1].is_number for row in wide)
