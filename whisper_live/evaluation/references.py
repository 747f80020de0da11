"""Finds the transcript beside each recording, and reads the spoken words from it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

from whisper_live.errors import OptionError
from whisper_live.recognition.languages import language_code
from whisper_live.recognition.text import file_name_key
from whisper_live.transcripts.decoding import Warn, decode_text, parse_file
from whisper_live.transcripts.script import read_script
from whisper_live.transcripts.subtitle_reading import read_turns

EXTENSIONS = ".txt", ".srt", ".vtt"
"""In order of preference. Subtitles come last, because they are often shortened."""
_CUE_TIMES = re.compile(r"^\s*\d+:[\d:.,]+\s*-->\s*\d+:[\d:.,]+\s*$", re.MULTILINE)
"""A line that shows a .txt file to hold subtitles."""
_TIME = r"\d{1,2}(?::\d\d){1,2}(?:[.,]\d{1,3})?"
_LEADING_TIMES = re.compile(rf"[\[(]?{_TIME}(?:\s*(?:-->|[-\u2013,])\s*{_TIME})?[\])]?(?:\s+|$)")
"""The time, or the start and the end, with which a line begins."""
_NAME_WORD = r"[^\s:,!?\u3001\u3002\uff01-\uff1f]{1,20}"
_NAME = rf"(?=[^\W\d_]){_NAME_WORD}(?:,? {_NAME_WORD}){{0,3}}"
"""Up to four words."""
_LABEL = re.compile(rf"(?:[-\u2013\u2014>]+\s*)?({_NAME})(?: [\[(]{_TIME}[\])])?(?:\s?:(?:\s+|$)|\uff1a|\s+{_TIME}$)")
"""The start of a line that may name its speaker, as in "Ada: Yes" or, above the text, "Ada  0:12"."""
_NUMBERED_NAME = re.compile(r"(speaker|channel)[ _]?\d+", re.IGNORECASE)
"""A label that is one even if it is the file's only label."""
_TEXT_HEADING = re.compile(r"text|transcript(ion)?|utterance|speech|dialog(ue)?", re.IGNORECASE)
_OTHER_HEADING = re.compile(r"speaker|name|(start|end)([ _]?time)?|time(stamp|code)?", re.IGNORECASE)
"""A table's header has one of each."""
_MAX_TITLE_ROWS = 4
"""How many lines may stand above that header. They are not spoken either."""


def pair(recordings: Iterable[Path], language: str | None, warn: Warn) -> dict[Path, Path]:
    """Return the transcript of each recording that has one: talk.txt, talk.mp4.txt or talk.en.txt for talk.mp4.

    `language` chooses among transcripts whose names have one. `warn` is told of whatever is left out.
    """
    folders: dict[Path, list[Path]] = defaultdict(list)
    for recording in recordings:
        folders[recording.parent].append(recording)
    owners: dict[Path, Path] = {}
    for folder, members in folders.items():
        transcripts = _transcripts_by_name(folder)
        for recording in members:
            found = transcripts.get(file_name_key(recording.name)) or transcripts.get(file_name_key(recording.stem), [])
            plain = [file for file, code in found if code is None]
            tagged = [(file, code) for file, code in found if code and language in (None, code)]
            if not plain and len({code for _, code in tagged}) > 1:
                warn(f"{recording} is left out: it has transcripts in several languages, so give --language")
            elif not (choices := plain or [file for file, _ in tagged]):
                warn(f"{recording} is left out: it has no transcript, such as {recording.stem}.txt")
            elif owners.setdefault(choices[0], recording) != recording:
                warn(f"{recording} is left out: {choices[0].name} is the transcript of {owners[choices[0]].name}")
    return {recording: transcript for transcript, recording in owners.items()}


def _transcripts_by_name(folder: Path) -> dict[str, list[tuple[Path, str | None]]]:
    """Map the names of recordings to their transcripts, best first, each with the language that its name gives."""
    transcripts: dict[str, list[tuple[Path, str | None]]] = defaultdict(list)
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in EXTENSIONS)
    for file in sorted(files, key=lambda file: EXTENSIONS.index(file.suffix.lower())):
        # Windows hides extensions, so people save "talk.txt" as talk.txt.txt.
        stem = file_name_key(file.stem).removesuffix(file.suffix.lower())
        transcripts[stem].append((file, None))
        name, _, tag = stem.rpartition(".")
        with suppress(OptionError):
            if code := language_code(tag):
                transcripts[name].append((file, code))
    return transcripts


def read_reference(path: Path, note: Warn) -> str:
    """Return a transcript's lines without their times and speakers' names. `note` is told which names were dropped.

    Raises OptionError.
    """
    text = read_script(path, note) if path.suffix.lower() == ".txt" else None
    if text is None or _CUE_TIMES.search(text):
        text = parse_file(path, _subtitle_text, note, "subtitles")
    text = text.replace("**", "")  # Markdown's bold, as around names.
    lines = list(filter(None, _without_times([line.strip() for line in _text_column(text.splitlines())])))
    if not lines:
        note(f"{path} has no text, so every word that a model writes for its recording is an error.")
    if names := _speakers(lines):
        note(f"{path}: these are taken for speakers' names, and not scored: {', '.join(names)}.")
    spoken = (line[label.end() :] if (label := _LABEL.match(line)) and label[1] in names else line for line in lines)
    return "\n".join(filter(None, spoken))


def _subtitle_text(content: bytes, note: Warn) -> str:
    # The reader's own warnings are about formatting, which is not scored.
    return "\n".join(turn.text for turn in read_turns(decode_text(content, note), lambda _: None))


def _text_column(lines: list[str]) -> list[str]:
    """If the lines are a table whose header names a column of text, return that column. Else return the lines."""
    for (at, header), separator in product(enumerate(lines[: _MAX_TITLE_ROWS + 1]), "|\t;,"):
        headings = [each.strip(' "') for each in header.split(separator)]
        column = next((index for index, each in enumerate(headings) if _TEXT_HEADING.fullmatch(each)), None)
        if column is not None and any(map(_OTHER_HEADING.fullmatch, headings)):
            cell = rf'(?:(?:"[^"]*")+(?![^{separator}])|[^{separator}]*)'
            text = ".*" if column == len(headings) - 1 else cell  # In the last column, a comma needs no quotes.
            row = re.compile(rf"(?:{cell}[{separator}]){{{column}}}({text})")
            return [found[1] if (found := row.match(line)) else line for line in lines[at + 1 :]]
    return lines


def _without_times(lines: list[str]) -> Iterator[str]:
    """A single line that begins with a time, and goes on, is taken for speech: "10:30 suits me"."""
    times = [_LEADING_TIMES.match(line) for line in lines]
    is_timed = sum(map(bool, times)) > 1
    for line, time in zip(lines, times, strict=True):
        yield line[time.end() :] if time and (is_timed or time.end() == len(line)) else line


def _speakers(lines: list[str]) -> list[str]:
    """A label names a speaker if it is numbered, if most lines have one, or if several are written like names."""
    labels = [label[1] for line in lines if (label := _LABEL.match(line))]
    if len(labels) > max(1, len(lines) / 2):
        return list(dict.fromkeys(labels))
    names = [label for label in labels if label[0].isupper() and not any(word[0].islower() for word in label.split())]
    return list(dict.fromkeys(filter(_NUMBERED_NAME.match, labels) if len(names) < 2 else names))
