"""The desktop's keyboard: what dictation needs of it, and the choice of a way to reach it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from whisper_live.errors import WhisperLiveError

_WTYPE_TIMEOUT_S = 60
"""wtype needs a few milliseconds for a character, so after this long it has hung."""


class DesktopError(WhisperLiveError):
    """The desktop cannot be reached, or does not let us type or watch a key."""


class Keyboard(Protocol):
    """Types at the cursor, without the clipboard. Its methods raise DesktopError."""

    def type(self, text: str, backspaces: int = 0) -> None:
        """Press Backspace so many times, and then type the text. A line feed is Enter."""

    def cursor_moved(self) -> bool | None:
        """Whether the user has typed, clicked or changed windows since the last call. None if we cannot tell."""


def on_wayland() -> bool:
    return bool(os.environ.get("WAYLAND_DISPLAY"))


def open_keyboard(hotkey: str | None, warn: Callable[[str], None]) -> Keyboard:
    """Return this desktop's keyboard. A press of `hotkey` is not taken to move the cursor."""
    if on_wayland():
        try:
            return WaylandKeyboard()
        except DesktopError as error:
            if not os.environ.get("DISPLAY"):
                raise
            warn(f"{error}. Typing goes through Xwayland instead, which older desktops keep from their own programs")
    with _desktop_extra():
        if sys.platform in ("win32", "darwin"):
            from whisper_live.dictation.pynput_keyboard import PynputKeyboard

            return PynputKeyboard()
        from whisper_live.dictation.x11 import X11Keyboard

        return X11Keyboard(hotkey, on_xwayland=on_wayland())


def watch_key(name: str, on_change: Callable[[bool], None]) -> AbstractContextManager[None]:
    """Keep a key from other programs, and tell `on_change` whether it is down. That is called in another thread."""
    if on_wayland():
        raise DesktopError("Wayland lets no program watch a key")
    with _desktop_extra():
        if sys.platform in ("win32", "darwin"):
            from whisper_live.dictation.pynput_keyboard import watch_pynput_key

            return watch_pynput_key(name, on_change)
        from whisper_live.dictation.x11 import watch_x11_key

        return watch_x11_key(name, on_change)


@contextmanager
def _desktop_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise DesktopError(
            f"{error}: the keyboard needs the extra `desktop`. In the source folder, run pip install '.[desktop]'"
        ) from error


class WaylandKeyboard:
    """Types with wtype, on a compositor that offers virtual keyboards, such as Sway or Hyprland."""

    def __init__(self) -> None:
        if not shutil.which("wtype"):
            raise DesktopError("wtype is not installed")
        self.type("")

    def type(self, text: str, backspaces: int = 0) -> None:
        # The text goes through standard input, since other users can read a command line.
        command = ["wtype", *["-k", "BackSpace"] * backspaces, "-"]
        environment = os.environ | {"LC_ALL": "C.UTF-8"}
        try:
            subprocess.run(
                command, input=text.encode(), env=environment, capture_output=True, check=True, timeout=_WTYPE_TIMEOUT_S
            )
        except subprocess.CalledProcessError as error:
            raise DesktopError(f"wtype failed: {error.stderr.decode(errors='replace').strip()}") from error
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DesktopError("wtype failed to run") from error

    def cursor_moved(self) -> None:
        return None
