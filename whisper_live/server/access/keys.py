"""API keys: where they come from, and which one a client has offered."""

import hmac
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from whisper_live.errors import OptionError
from whisper_live.server.settings import Key, ServerSettings

DEFAULT_NAME = "default"
_NAME = re.compile(r"[\w.@-]{1,64}")
_ASSIGNMENT = re.compile(r"(export +)?((?i:\w*(key|token|secret|password)) *= *|[A-Z][A-Z_]{2,} *= *(?=[^=]))")
"""`NAME=` before a key. It takes only what looks like a variable's name, because a key may hold `=` too."""


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    max_streams: Annotated[int, msgspec.Meta(ge=1)] | None = None
    sees_all_keys: bool = False


class _KeysFile(msgspec.Struct, forbid_unknown_fields=True):
    keys: dict[str, object] = {}
    version: Literal[1] = 1


def read_keys(settings: ServerSettings) -> tuple[Key, ...]:
    """The keys of --api_key, --api_key_file and --keys_file. Raises OptionError, whose message never holds a key."""
    secrets = (
        [*settings.api_key, _read_single_key(settings.api_key_file)] if settings.api_key_file else settings.api_key
    )
    keys = [Key(f"{DEFAULT_NAME}-{n}" if n > 1 else DEFAULT_NAME, secret) for n, secret in enumerate(secrets, 1)]
    keys += _read_named_keys(settings.keys_file) if settings.keys_file else ()
    for key in keys:
        if not (key.secret and key.secret.isascii() and key.secret.isprintable()):
            raise OptionError(f"The API key must be one line of ASCII text, and not empty (the key named {key.name})")
    for part in ("name", "secret"):
        counts = Counter(getattr(key, part) for key in keys)
        if alike := [key.name for key in keys if counts[getattr(key, part)] > 1]:
            raise OptionError(f"These API keys have the same {part}: {', '.join(alike)}")
    return tuple(keys)


def identify(keys: Iterable[Key], offers: Iterable[str]) -> Key | None:
    """The key that a client has offered, if any."""
    encoded = [offer.encode(errors="replace") for offer in offers]
    return next((key for key in keys for offer in encoded if hmac.compare_digest(offer, key.secret.encode())), None)


def _read_single_key(file: Path) -> str:
    """The key in a file that holds it bare, in quotes, or as a line of a .env file or a shell script."""
    text = _read_text(file, "--api_key_file").strip()
    text = re.sub(r"^# .*\n|\s+# .*", "", text, flags=re.MULTILINE).strip()
    if assignment := _ASSIGNMENT.match(text):
        text = text[assignment.end() :]
    return quoted[2] if (quoted := re.fullmatch(r"""(["'])(.*)\1""", text)) else text


def _read_named_keys(file: Path) -> list[Key]:
    keys, place = [], ""
    try:
        for name, table in msgspec.convert(tomllib.loads(_read_text(file, "--keys_file")), _KeysFile).keys.items():
            place = f", in [keys.{name}]"
            if not _NAME.fullmatch(name):
                raise msgspec.ValidationError("a name is up to 64 letters, digits and the signs _ . @ -")
            entry = msgspec.convert(table, _Entry)
            keys.append(Key(name, entry.key.strip(), entry.max_streams, entry.sees_all_keys))
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        # A line such as `secret = "alice"` has the key as its field's name.
        cause = re.sub(r"unknown field `.*`", "an unknown field", str(error))
        raise OptionError(
            f'--keys_file {file}{place}: {cause}. Give each key as [keys.NAME], key = "...", and optionally '
            "max_streams and sees_all_keys"
        ) from None
    return keys


def _read_text(file: Path, flag: str) -> str:
    try:
        content = file.expanduser().read_bytes()
        return content.decode(json.detect_encoding(content))
    except (OSError, UnicodeError) as error:
        raise OptionError(f"{flag} cannot be read: {getattr(error, 'strerror', 'it is not Unicode text')}") from None
