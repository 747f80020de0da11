"""Reads a script, which is text without times, and divides it into sentences and words."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from whisper_live.recognition.text import is_unspaced
from whisper_live.transcripts.breaks import SENTENCE_END, Piece, break_costs, columns, spread
from whisper_live.transcripts.decoding import Warn, decode_text, parse_file
from whisper_live.transcripts.reading import READ_FORMATS, read_transcript
from whisper_live.transcripts.segments import printable

_WRAPPED_COLUMNS = range(55, 121)
"""A line of this width was probably wrapped by an editor. A shorter one is a title or a verse, and a longer one is a
whole paragraph."""
_MARKUP = re.compile(rb"\{\\rtf|%PDF|PK\x03\x04|\xd0\xcf\x11\xe0|\s*<(!doctype|html|\?xml)", re.IGNORECASE)
"""How the files of word processors and browsers begin."""


class ScriptWord(NamedTuple):
    text: str
    """With its leading space and its punctuation. In a script without spaces it is usually one character."""
    line: int
    """Its line of the script, from 1."""
    starts_sentence: bool


def read_script(path: Path, warn: Warn) -> str:
    """Return the text of a text file, a Word document, subtitles or a JSON transcript. Raises OptionError."""
    if path.suffix[1:].lower() in READ_FORMATS:
        return "\n\n".join(segment.text for segment in read_transcript(path, warn).segments)
    return parse_file(path, _word_text if path.suffix.lower() == ".docx" else _plain_text, warn)


def _plain_text(content: bytes, warn: Warn) -> str:
    if _MARKUP.match(content):
        raise ValueError("it is not plain text: save it as .txt or .docx")
    return decode_text(content, warn)


def _word_text(content: bytes, warn: Warn) -> str:
    """Return the paragraphs of a Word document, also those in tables, as they are with all changes accepted."""
    import docx  # It takes a while to import, and few commands need it.

    try:
        body = docx.Document(io.BytesIO(content)).element.body
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError("it is not a Word document") from error
    runs = ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::w:txbxContent)]"
    return "\n\n".join("".join(run.text for run in paragraph.xpath(runs)) for paragraph in body.xpath(".//w:p"))


def script_words(script: str, language: str) -> list[ScriptWord]:
    """Return all of the script's words. A sentence ends at its punctuation, or with its paragraph."""
    words = []
    for paragraph in _unwrapped(script):
        pieces = [(piece, number) for number, text in paragraph for piece in spread(Piece(text, 0, 0))]
        costs = [SENTENCE_END, *break_costs([piece for piece, _ in pieces], language)]
        words += [ScriptWord(piece.text, line, costs[at] <= SENTENCE_END) for at, (piece, line) in enumerate(pieces)]
    return words


def _unwrapped(script: str) -> Iterator[list[tuple[int, str]]]:
    """Yield the lines of each paragraph, with their numbers, and with a leading space where the text has one."""
    paragraph, last = list[tuple[int, str]](), " "
    for number, written in enumerate(script.replace("\ufeff", "").splitlines(), 1):
        line = printable(written.replace("\xad", "").replace("\u200b", "")).strip()  # These only say where to wrap.
        is_wrapped = columns(last) in _WRAPPED_COLUMNS or line[:1].islower()
        if paragraph and not (line and is_wrapped):
            yield paragraph
            paragraph = []
        if line:
            paragraph.append((number, line if is_unspaced(line[0]) and not last[-1].isascii() else f" {line}"))
            last = line
    if paragraph:
        yield paragraph
