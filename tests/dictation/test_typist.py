"""What reaches the keyboard and standard output, with a keyboard whose faults are injected."""

import time

import pytest

from whisper_live.client import Final, Partial
from whisper_live.client.display import Display
from whisper_live.client.events import ServerError
from whisper_live.dictation.keyboard import DesktopError
from whisper_live.dictation.recorder import Recording
from whisper_live.dictation.typist import Typist
from whisper_live.transcripts import Segment, Word


class Field:
    def __init__(self, moved=False):
        self.text, self.moved, self.broken = "", moved, False

    def type(self, text, backspaces=0):
        if self.broken:
            raise DesktopError("the desktop is gone")
        self.text = self.text[: len(self.text) - backspaces] + text

    def cursor_moved(self):
        moved, self.moved = self.moved, self.moved and False
        return moved


class Paused(Recording):
    pauses_s = (3.6,)  # The model counts the gap into the word after it.


def final(text):
    """Each word takes a second."""
    words = tuple(Word(f" {word}", at, at + 1) for at, word in enumerate(text.split()))
    return Final(Segment(text, 0, len(words), words, "en"))


def partial(text):
    """A | marks the end of the committed text."""
    return Partial(Segment(text.replace("|", ""), 0, 1, language="en"), text.index("|"), text.index("|"))


def test_only_committed_words_are_typed_and_scratch_that_erases_back_to_the_pause():
    def events():
        yield partial(" We meet| in Munich")
        assert field.text == "We meet"
        yield partial(" We meet on Monday, scratch that, Tuesday| at")
        assert field.text == "We meet on Monday"
        yield final(" We meet on Monday, scratch that, Tuesday at\nnoon.")

    Typist(field := Field(), Display()).take(events(), Paused(None))
    assert field.text == "We meet on Tuesday at noon."


@pytest.mark.parametrize(
    ("moved", "text"), [(False, "One. Three."), (None, "One. Two. Three."), (True, "One. Two.Three.")]
)
def test_an_earlier_dictation_is_scratched_only_if_the_cursor_surely_stayed(moved, text):
    typist = Typist(field := Field(), Display())
    typist.take([final(" One. Two.")], Recording(None))
    field.moved = moved
    typist.take([final(" Scratch that. Three.")], Recording(None))
    assert field.text == text


@pytest.mark.parametrize("fault", ["keyboard", "late"])
def test_a_dictation_that_cannot_be_typed_is_printed(capsys, fault):
    typist, recording = Typist(field := Field(), Display()), Recording(None)
    typist.take([final(" One.")], recording)
    if fault == "late":
        recording.ended_at_s, field.moved = time.monotonic() - 60, True
    field.broken = fault == "keyboard"
    typist.take([final(" Two."), final(" Three.")], recording)
    assert (field.text, capsys.readouterr().out) == ("One.", "Two. Three.\n")


def test_late_text_is_typed_if_the_cursor_has_stayed():
    recording = Recording(None)
    recording.ended_at_s = time.monotonic() - 60
    Typist(field := Field(), Display()).take([final(" One.")], recording)
    assert field.text == "One."


def test_words_that_were_held_back_are_typed_when_the_server_fails():
    def events():
        yield partial(" It is new| and")
        raise ServerError("gone")

    with pytest.raises(ServerError):
        Typist(field := Field(), Display()).take(events(), Recording(None))
    assert field.text == "It is new"
