"""Follows the events of a dictation, and brings its text to the cursor or to standard output."""

import os
import re
import time
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate

from whisper_live.client.display import Display
from whisper_live.client.events import EndOfTurn, Event, Final, Partial
from whisper_live.dictation.composer import Composer, ends_in_command
from whisper_live.dictation.keyboard import DesktopError, Keyboard
from whisper_live.dictation.recorder import Recording
from whisper_live.transcripts import Segment, printable

_LATE_S = 15.0
"""This long after a dictation the user has gone on, so text is typed only if the cursor has surely stayed."""


class Typist:
    """Types committed words only. Without a keyboard, it prints each dictation at its end."""

    def __init__(self, keyboard: Keyboard | None, display: Display, names: Collection[str] = ()) -> None:
        self._keyboard, self._display, self._names = keyboard, display, names
        self._composer = Composer(names)
        self._typed = ""
        """The composer's text as it stands at the cursor."""
        self._cursor_stayed = True
        """Whether the cursor has surely not moved since this dictation began."""
        self.failed = False
        """Whether some of the last dictation could not be typed."""

    @property
    def types(self) -> bool:
        return self._keyboard is not None

    def take(self, events: Iterable[Event], recording: Recording) -> None:
        """Write one dictation. If `events` raises an error, the words before it are still written."""
        self._follow_cursor(between_dictations=True)
        self._cursor_stayed |= recording.ended_at_s > time.monotonic()  # A move before the speech does not count.
        composer, earlier, self.failed = self._composer, self._typed, False
        given_count, pause_count = 0, 0  # Of the open segment's characters, and of the recording's pauses.
        try:
            for event in events:
                self._follow_cursor()
                match event:
                    case Partial(segment, _, committed):
                        composer.hear(_cleaned(segment.text[given_count:committed]), segment.language)
                        given_count = max(given_count, committed)
                        recording.awaits_more = not ends_in_command(segment.text, segment.language)
                    case Final(segment):
                        composer.hear(_cleaned(segment.text[given_count:]), segment.language)
                        given_count = max(0, given_count - len(segment.text))
                        pauses_s = [at_s for at_s in recording.pauses_s[pause_count:] if at_s < segment.end]
                        pause_count += len(pauses_s)
                        start = composer.heard_count - given_count - len(segment.text)
                        composer.note_pauses([start + at for at in _words_after(pauses_s, segment)])
                    case EndOfTurn():
                        composer.take_break()
                    case _:
                        self._display.show(event)
                self._type(recording)
        finally:
            composer.finish()
            self._type(recording)
            if self.failed or not self._keyboard:
                if text := composer.text[_shared_length(earlier, composer.text) :].lstrip(" "):
                    print(text, flush=True)
                self._start_anew()

    def _start_anew(self) -> None:
        self._composer, self._typed = Composer(self._names), ""

    def _follow_cursor(self, between_dictations: bool = False) -> None:
        """Keep "scratch that" from erasing anything but our own text."""
        try:
            moved = self._keyboard.cursor_moved() if self._keyboard else False
        except DesktopError:  # Typing will fail too, and say so.
            return
        self._cursor_stayed &= moved is False
        if moved and between_dictations:
            self._start_anew()
        elif moved or (moved is None and between_dictations):
            self._composer.keep()

    def _type(self, recording: Recording) -> None:
        text = self._composer.text
        if not self._keyboard or self.failed or text == self._typed:
            return
        try:
            if time.monotonic() - recording.ended_at_s > _LATE_S and not self._cursor_stayed:
                raise DesktopError("the text has come too late to be typed")
            shared = _shared_length(self._typed, text)
            self._keyboard.type(text[shared:], backspaces=len(self._typed) - shared)
            self._typed = text
        except DesktopError as error:
            self.failed = True
            self._display.warn(f"{error}, so this dictation is printed")


def _cleaned(text: str) -> str:
    """Turn each character that a program could take for a key, such as Enter or Tab, into a space."""
    return re.sub(r"[^ ]", lambda found: printable(found[0]) or " ", text)


def _words_after(pauses_s: Sequence[float], segment: Segment) -> set[int]:
    """Return the position in the segment's text of the first word after each pause."""
    positions = list(accumulate((len(word.text) for word in segment.words), initial=0))
    # A word's start may reach back over the gap before it, so only its end shows on which side it lies.
    return {positions[sum(word.end <= at_s for word in segment.words)] for at_s in pauses_s}


def _shared_length(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071
