"""The spoken commands of each language, which are read from languages/CODE.toml."""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import msgspec

from whisper_live.recognition.text import letters


class Commands(msgspec.Struct, forbid_unknown_fields=True):
    """One language's table. languages/en.toml explains the fields."""

    scratch: list[str] = []
    hotwords: list[str] = []
    fillers: list[str] = []
    open_words: list[str] = []
    joining_words: list[str] = []
    capitalised: list[str] = []
    capitalises_nouns: bool = False
    marks: dict[str, str] = {}
    literal: dict[str, list[str]] = {}

    def named(self, said: str) -> str | None:
        """Return the command that these words are."""
        return next((command for command in (*self.marks, *self.scratch) if letters(command) == letters(said)), None)

    def may_begin_with(self, said: str) -> bool:
        return any(letters(command).startswith(letters(said)) for command in (*self.marks, *self.scratch))

    def is_literal(self, command: str, before: Sequence[str], following: str) -> bool:
        """Whether the words around a command, in its own clause, show that it is meant as words."""
        for phrase in (*self.literal.get("*", ()), *self.literal.get(command, ())):
            left, _, right = phrase.partition("*")
            last_words = before[len(before) - len(left.split()) :]
            if letters("".join(last_words)) == letters(left) and letters(right) in ("", letters(following)):
                return True
        return False


@cache
def commands_for(language: str | None) -> Commands:
    """Return the table of a language code. A language without one has no commands."""
    for table in (files(__package__) / "languages").iterdir():
        if table.name == f"{language}.toml":
            return msgspec.convert(tomllib.loads(table.read_text("utf-8")), Commands)
    return Commands()
