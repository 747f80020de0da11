"""Reads a user's file, and turns the bytes of a text file into text."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias, TypeVar

from whisper_live.errors import OptionError, file_errors

Warn: TypeAlias = Callable[[str], None]
_Parsed = TypeVar("_Parsed")


def parse_file(path: Path, parse: Callable[[bytes, Warn], _Parsed], warn: Warn, kind: str = "") -> _Parsed:
    """Parse a file's bytes, and name the file in each warning. A ValueError from `parse` becomes an OptionError."""
    with file_errors(f"cannot read {path}"):
        content = path.read_bytes()
    try:
        return parse(content, lambda message: warn(f"{path}: {message}"))
    except (ValueError, RecursionError) as error:
        raise OptionError(f"cannot read {path}{kind and f' as {kind}'}: {error}") from error


def decode_text(content: bytes, warn: Warn) -> str:
    """Return the text, with a plain newline after each line. Raises ValueError if its encoding cannot be told."""
    from bs4 import UnicodeDammit  # It takes a while to import, and few commands need it.

    # It goes by the byte order mark, and then by this order. Detection by statistics garbles short lists of rare names.
    decoded = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"])
    if (text := decoded.unicode_markup) is None or "\0" in text:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    if not str(decoded.original_encoding).startswith("utf"):
        if re.search(r"[^\W\x00-\x7f]{5}", text):  # No Western word has so many accents in a row.
            raise ValueError("it is in a code page that it does not name: save it as UTF-8")
        warn("it is not UTF-8, so it is read as Windows-1252")
    return re.sub(r"\r*\n|\r", "\n", text.replace("\ufeff", ""))
