"""Typing into a real text field, and watching a real key."""

import subprocess
import threading

import pytest

from tests.dictation.desktop import running
from tests.servers import until
from whisper_live.dictation.keyboard import DesktopError, open_keyboard, watch_key
from whisper_live.errors import OptionError

SCRIPTS = 'Yes, "Zoë" <ÄÖß> 5 € ~^`?\nПривет, мир! Γειά σου. مرحبا नमस्ते สวัสดี 안녕 '
SCRIPTS += "天地玄黄宇宙洪荒日月盈昃辰宿列张寒来暑往秋收冬藏。"


@pytest.mark.parametrize(
    "setup",
    [
        "true",
        "setxkbmap de",
        "xdotool key Caps_Lock",
        "setxkbmap us,ru -option grp:sclk_toggle && xdotool key 78",  # That is Scroll Lock's keycode.
    ],
)
def test_any_script_is_typed_whatever_the_layout(desktop, setup):
    desktop.run("sh", "-c", setup)
    keyboard = open_keyboard(None, pytest.fail)
    keyboard.type(SCRIPTS + "xx")
    keyboard.type("!", backspaces=2)
    until(lambda: desktop.text.endswith("!") and len(desktop.text) > len(SCRIPTS))
    assert desktop.text == SCRIPTS + "!"


def test_the_clipboard_and_the_layout_are_left_as_they_were(desktop):
    def layout():
        display = pytest.importorskip("Xlib.display").Display()
        return [set(row) for row in display.get_keyboard_mapping(8, 248)]

    with running(["xclip", "-quiet", "-selection", "clipboard"], stdin=subprocess.PIPE) as owner:
        owner.stdin.write("copied")
        owner.stdin.close()
        before = layout()
        open_keyboard(None, pytest.fail).type("Мир")
        until(lambda: desktop.text == "Мир")
        assert layout() == before
        assert desktop.run("xclip", "-out", "-selection", "clipboard", capture_output=True).stdout == b"copied"


def test_typing_waits_while_a_modifier_is_held(desktop):
    keyboard = open_keyboard(None, pytest.fail)
    desktop.run("xdotool", "keydown", "ctrl")
    threading.Timer(0.2, desktop.run, ["xdotool", "keyup", "ctrl"]).start()
    keyboard.type("hello")
    until(lambda: desktop.text == "hello")


def test_only_the_users_own_keys_and_clicks_move_the_cursor(desktop):
    keyboard = open_keyboard("F9", pytest.fail)
    keyboard.type("Мир and more")
    desktop.run("xdotool", "key", "F9", "shift", "click", "4")
    assert keyboard.cursor_moved() is False
    for action in "key Left", "click 1":
        desktop.run("xdotool", *action.split())
        keyboard.type("x")
        assert keyboard.cursor_moved()
        assert keyboard.cursor_moved() is False


@pytest.mark.parametrize("key", ["F9", "a", "ctrl+alt+d"])
def test_a_watched_key_reaches_no_program_and_typing_goes_on_while_it_is_held(desktop, key):
    changes = []
    with watch_key(key, changes.append):
        desktop.run("xdotool", "keydown", key, "keyup", "ctrl", "keyup", "alt")
        until(lambda: changes)
        open_keyboard(key, pytest.fail).type("hello")
        until(lambda: desktop.text == "hello")
        assert changes == [True]
        desktop.run("xdotool", "keyup", key)
        until(lambda: changes == [True, False])
        with pytest.raises(DesktopError, match="another program has taken"), watch_key(key, print):
            pass


def test_an_unknown_key_is_refused(desktop):
    with pytest.raises(OptionError, match="no key 'hyper\\+F9'"), watch_key("hyper+F9", print):
        pass
