"""Turns recognised words into the text to type: it obeys spoken commands, and joins the words across pauses."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from whisper_live.dictation.commands import Commands, commands_for
from whisper_live.recognition.sentences import CLOSERS, STOPS
from whisper_live.recognition.text import UNSPACED, plain

_STOPS = tuple(STOPS)
_MARKS = STOPS + ",;:\u2026\u3001\uff0c\uff1a\uff1b\u060c"
"""The marks that the model puts after a word."""
_TOKEN = re.compile(
    rf"(\s*)((?![{_MARKS}])[{UNSPACED}]|[^\s{UNSPACED}]*?(?=[{_MARKS}]*(?:[\s{UNSPACED}]|$)))([{_MARKS}]*)"
)
"""A space, a word and its marks. In a script without spaces, each letter counts as a word."""
_TRAILING_OFF = re.compile(r"\.{2,}|\u2026")
"""Dots, which the model writes where the speaker hesitates."""
_CLAUSE_WORDS = 3
"""This many words before a command can show that it is meant as words."""


class _Token(NamedTuple):
    space: str
    word: str
    marks: str


@dataclass(slots=True)
class _Piece:
    """A word or a mark in the text, with the space before it."""

    text: str
    heard_at: int
    """Where it begins in all that the model has written."""
    begins_phrase: bool = False
    is_word: bool = False
    spaced_after: bool | None = None
    """Whether a space follows it. None leaves that to the model."""


class Composer:
    """Builds the text of one or more dictations at one cursor. `text` only grows, unless the speaker scratches.

    The model's mark after a word is held back until the next word, since a spoken mark replaces it.
    """

    def __init__(self, names: Collection[str] = ()) -> None:
        """`names` are words that keep their case wherever they stand."""
        self._names = names
        self._commands = Commands()
        self._pieces: list[_Piece] = []
        self._kept_count = 0
        """This many of the pieces cannot be scratched."""
        self._unread = ""
        self.heard_count = 0
        """How many characters have been given to `hear`."""
        self._timed_count = 0
        """The pauses are known for this many of them."""
        self._pauses: set[int] = set()
        """The positions among them of the words that follow a pause."""
        self._held_mark = ""
        self._model_began_sentence = True
        """Whether the model has ended a sentence, which would explain a capital on its next word."""
        self._after_break = False
        """Whether the model wrote its last word without hearing the next."""
        self._speaks_marks = False
        """Whether the speaker has said a mark, and so would have said the end of a sentence too."""

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self._pieces)

    @property
    def in_sentence(self) -> bool:
        return bool(self._pieces) and not self.text.rstrip(" " + CLOSERS).endswith((*_STOPS, "\n"))

    def hear(self, text: str, language: str | None) -> None:
        """Take more text that will not change."""
        self._commands = commands_for(language)
        self._unread += text
        self.heard_count += len(text)
        self._read(complete=False)

    def note_pauses(self, positions: Collection[int]) -> None:
        """Say which of the words heard so far follow a pause. A "scratch that" among them has waited for this."""
        self._pauses.update(positions)
        self._timed_count = self.heard_count
        self._read(complete=False)

    def take_break(self) -> None:
        """Write the words that were waiting for the next one, which will not come soon."""
        self.note_pauses([self.heard_count])
        self._read(complete=True)
        self._after_break = True

    def finish(self) -> None:
        """End a dictation. Another may follow it."""
        self.take_break()
        self._write_held_mark(next_word="")
        self._model_began_sentence = True

    def keep(self) -> None:
        """Put the text so far beyond the reach of "scratch that"."""
        self._kept_count = len(self._pieces)

    def _read(self, complete: bool) -> None:
        while tokens := _tokens(self._unread):
            heard_at = self.heard_count - len(self._unread)
            if not complete and tokens[0].word and self._commands.may_begin_with(self._unread):
                return
            command, count = _command_at(tokens, self._commands, self._clause())
            if command in self._commands.scratch:
                if heard_at >= self._timed_count:
                    return
                self._scratch()
            elif command:
                self._write_spoken_mark(self._commands.marks[command], tokens[count - 1].marks, heard_at)
            else:
                self._take_word(tokens[0], heard_at)
            self._unread = self._unread[sum(len("".join(token)) for token in tokens[:count]) :]
            self._model_began_sentence = tokens[count - 1].marks.endswith((*_STOPS, "\u2026"))

    def _clause(self) -> list[str]:
        """Return the last words that no mark has followed."""
        latest = takewhile(lambda piece: piece.is_word, reversed(self._pieces[-_CLAUSE_WORDS:]))
        return [] if self._held_mark else [piece.text for piece in latest][::-1]

    def _take_word(self, token: _Token, heard_at: int) -> None:
        marks = _TRAILING_OFF.sub("", token.marks)
        if not token.word:  # French puts a space before some marks.
            self._held_mark += token.space + marks if marks and self._ends_in_word else ""
        elif token.word.lower() in self._commands.fillers and token.word[1:].islower():  # "ER" is no filler.
            if self._held_mark == ",":
                self._held_mark = ""
            if marks in _STOPS and self._ends_in_word and not self._held_mark:
                self._held_mark, self._after_break = marks, True
            if heard_at in self._pauses:
                self._pauses.add(heard_at + len("".join(token)))
        else:
            self._write_held_mark(token.word)
            word, spaced_after = self._cased(token.word), self._pieces and self._pieces[-1].spaced_after
            space = token.space[:1] if spaced_after is None else " " * bool(spaced_after)
            self._pieces.append(_Piece(space + word, heard_at, begins_phrase=not self.in_sentence, is_word=True))
            self._held_mark, self._after_break = marks, False

    @property
    def _ends_in_word(self) -> bool:
        return bool(self._pieces) and self._pieces[-1].is_word

    def _write_held_mark(self, next_word: str) -> None:
        mark, self._held_mark = self._held_mark, ""
        if mark and not self._is_false_stop(mark, next_word):
            self._pieces.append(_Piece(mark, heard_at=-1))

    def _is_false_stop(self, mark: str, next_word: str) -> bool:
        """Whether the model has ended a sentence where the speaker only paused."""
        if self._speaks_marks and next_word.istitle() and next_word.lower() in self._commands.joining_words:
            return mark in _STOPS
        left_open = self._pieces[-1].text.strip() in self._commands.open_words
        return mark == "." and (left_open or (self._after_break and next_word[:1].islower()))

    def _cased(self, word: str) -> str:
        """Give a capital to the first word of a sentence, and take it from one that only the model began."""
        if word in self._names or any(map(str.isupper, word[1:])):
            return word
        if not self.in_sentence:
            after_abbreviation = self._pieces and self._pieces[-1].heard_at < 0 and not self._after_break
            return word if after_abbreviation else word[0].title() + word[1:]
        keeps_capital = self._commands.capitalises_nouns or word in self._commands.capitalised
        # Without a table, we cannot tell whether the language has capitals inside a sentence.
        false_start = self._model_began_sentence and not keeps_capital and self._commands.marks
        if false_start or word.lower() in self._commands.joining_words:
            return word[0].lower() + word[1:]
        return word

    def _write_spoken_mark(self, mark: str, model_marks: str, heard_at: int) -> None:
        """Write a mark of the table. The model's own marks around its name stay only beside a bracket or the like."""
        punctuates = mark.strip() != "" and mark.strip() in _MARKS
        self._speaks_marks |= punctuates
        if mark.startswith(("\n", " ")) or (not punctuates and self._held_mark.endswith(_STOPS[1:])):
            self._write_held_mark(next_word="")
        space = " " if mark.startswith(" ") and self._pieces and self._pieces[-1].spaced_after is not False else ""
        self._pieces.append(_Piece(space + mark.strip(" "), heard_at, spaced_after=mark.endswith(" ")))
        self._pieces[-1].begins_phrase = "\n" in mark
        closes = mark.endswith(" ") and not mark.startswith(" ") and not punctuates
        self._held_mark = model_marks if closes and self.in_sentence and model_marks in _STOPS else ""

    def _scratch(self) -> None:
        """Remove the text back to the last pause, or to the start of its sentence if that is nearer."""
        self._held_mark = ""
        while len(self._pieces) > self._kept_count:
            piece = self._pieces.pop()
            if piece.begins_phrase or piece.heard_at in self._pauses:
                break
        self._after_break = True


def ends_in_command(text: str, language: str | None) -> bool:
    """Whether the text ends in a spoken command, after which a pause needs no interpreting."""
    tokens, commands = _tokens(text), commands_for(language)
    for first in range(len(tokens)):
        clause = takewhile(lambda token: not token.marks, reversed(tokens[:first]))
        command, count = _command_at(tokens[first:], commands, [token.word for token in clause][::-1])
        if command and first + count == len(tokens):
            return True
    return False


def _tokens(text: str) -> list[_Token]:
    return [_Token(*found) for found in _TOKEN.findall(text) if found[1] or found[2]]


def _command_at(tokens: list[_Token], commands: Commands, clause: list[str]) -> tuple[str | None, int]:
    """Return the command that the tokens begin with and how many it takes, or else None and 1."""
    said = ""
    for count, token in enumerate(tokens, 1):
        said += token.word
        if not plain(token.word) or not commands.may_begin_with(said):
            break
        if command := commands.named(said):
            following = tokens[count].word if count < len(tokens) and not token.marks else ""
            # A capital after the command begins the next sentence, so that word says nothing about it.
            if not commands.is_literal(command, clause, following if following.islower() else ""):
                return command, count
        if token.marks not in ("", ","):
            break
    return None, 1
