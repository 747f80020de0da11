"""The recordings of telephone systems, which have no header: only a file's extension tells its encoding."""

from pathlib import PurePath
from typing import NamedTuple

from whisper_live.audio import headers


class _Encoding(NamedTuple):
    demuxer: str
    """FFmpeg's name for it. All of them are mono."""
    rate: int | None = None
    """None if the codec has only one."""


_ENCODINGS = {
    **dict.fromkeys((".ul", ".ulaw", ".ulw", ".mu", ".mulaw", ".pcmu"), _Encoding("mulaw", 8_000)),
    **dict.fromkeys((".al", ".alaw", ".alw", ".pcma"), _Encoding("alaw", 8_000)),
    **dict.fromkeys((".sln", ".slin"), _Encoding("s16le", 8_000)),
    **{f".sln{khz}": _Encoding("s16le", khz * 1000) for khz in (12, 16, 24, 32, 48, 96, 192)},
    ".sln44": _Encoding("s16le", 44_100),
    ".gsm": _Encoding("gsm"),
    ".g722": _Encoding("g722"),
    ".g729": _Encoding("g729"),
}
EXTENSIONS = frozenset(_ENCODINGS)

_OTHER_HEADERS = b".snd", b"NIST_1A", b"FORM"
"""Sun, SPHERE and AIFF files hold the same encodings, and are sometimes named after them."""


def settings(file_name: str, head: bytes) -> tuple[str | None, dict[str, str]]:
    """The demuxer and its options, if the name states an encoding and the file's first bytes are no header."""
    encoding = _ENCODINGS.get(PurePath(file_name).suffix.lower())
    if encoding is None or headers.begins_container(head) or head.startswith(_OTHER_HEADERS):
        return None, {}
    return encoding.demuxer, {"sample_rate": str(encoding.rate)} if encoding.rate else {}
