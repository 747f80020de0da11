"""The recordings of telephone systems, which have no header: only a file's extension tells its encoding."""

from pathlib import PurePath
from typing import NamedTuple

from whisper_live.audio import headers


class Encoding(NamedTuple):
    demuxer: str
    """FFmpeg's name for it. All of them are mono."""
    rate: int | None = None
    """None if the codec has only one."""


_ENCODINGS = {
    **dict.fromkeys((".ul", ".ulaw", ".ulw", ".mu", ".mulaw", ".pcmu"), Encoding("mulaw", 8_000)),
    **dict.fromkeys((".al", ".alaw", ".alw", ".pcma"), Encoding("alaw", 8_000)),
    **dict.fromkeys((".sln", ".slin"), Encoding("s16le", 8_000)),
    **{f".sln{khz}": Encoding("s16le", khz * 1000) for khz in (12, 16, 24, 32, 48, 96, 192)},
    ".sln44": Encoding("s16le", 44_100),
    ".gsm": Encoding("gsm"),
    ".g722": Encoding("g722"),
    ".g729": Encoding("g729"),
}
EXTENSIONS = frozenset(_ENCODINGS)

_OTHER_HEADERS = b".snd", b"NIST_1A", b"FORM"
"""Sun, SPHERE and AIFF files hold the same encodings, and are sometimes named after them."""


def encoding_of(file_name: str, head: bytes) -> Encoding | None:
    """The encoding that the name states, unless the file's first bytes are a header after all."""
    has_header = headers.begins_container(head) or head.startswith(_OTHER_HEADERS)
    return None if has_header else _ENCODINGS.get(PurePath(file_name).suffix.lower())
