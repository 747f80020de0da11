"""How an option is declared once, with its default, limits and help."""

from collections.abc import Collection
from dataclasses import field
from typing import Any, NamedTuple


class Option(NamedTuple):
    topic: str
    help: str
    metavar: str | None = None
    aliases: tuple[str, ...] = ()
    least: float = 0
    most: float | None = None
    choices: Collection[str] | None = None


def option(topic: str, default: object, help: str, metavar: str | None = None, *aliases: str, **limits: Any) -> Any:
    """A dataclass field that is also a flag, an environment variable and a row of the reference in docs/server.md."""
    metadata = {"option": Option(topic, help, metavar, aliases, **limits)}
    return field(default=default, repr=metavar != "KEY", metadata=metadata)


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))
