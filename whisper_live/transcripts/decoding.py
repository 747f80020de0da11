"""Turns the bytes of a user's text file into text."""

import re
from collections.abc import Callable


def decode_text(content: bytes, warn: Callable[[str], None]) -> str:
    """Return the text, with a plain newline after each line. Raises ValueError if its encoding cannot be told."""
    from bs4 import UnicodeDammit  # It takes a while to import, and few commands need it.

    decoded = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"])
    if (text := decoded.unicode_markup) is None or "\0" in text:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    if not str(decoded.original_encoding).startswith("utf"):
        if re.search(r"[^\W\x00-\x7f]{5}", text):  # No Western word has so many accents in a row.
            raise ValueError("it is in a code page that it does not name: save it as UTF-8")
        warn("it is not UTF-8, so it is read as Windows-1252")
    return re.sub(r"\r*\n|\r", "\n", text.replace("\ufeff", ""))
