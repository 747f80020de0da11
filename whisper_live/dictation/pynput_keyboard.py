"""The keyboard of Windows and macOS, through pynput."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pynput.keyboard import Controller, Key, Listener

from whisper_live.dictation.keyboard import DesktopError
from whisper_live.errors import OptionError

_WINDOWS_KEY_DOWN = 0x100, 0x104
"""The messages WM_KEYDOWN and WM_SYSKEYDOWN."""
_MAC_KEY_DOWN, _MAC_KEY_UP, _MAC_KEYCODE_FIELD = 10, 11, 9
"""The constants kCGEventKeyDown, kCGEventKeyUp and kCGKeyboardEventKeycode."""


class PynputKeyboard:
    def __init__(self) -> None:
        self._controller = Controller()

    def type(self, text: str, backspaces: int = 0) -> None:
        try:
            for _ in range(backspaces):
                self._controller.tap(Key.backspace)
            self._controller.type(text)
        except (Controller.InvalidCharacterException, OSError) as error:
            raise DesktopError(f"the system refused a key ({error})") from error

    def cursor_moved(self) -> None:
        return None


@contextmanager
def watch_pynput_key(name: str, on_change: Callable[[bool], None]) -> Iterator[None]:
    # While a modifier is held, what we type would be shortcuts.
    if name.lower() not in Key.__members__ or name.lower().startswith(("ctrl", "alt", "shift", "cmd")):
        raise OptionError(f"on this system --key is a single key that is no modifier, such as F9, not {name!r}")
    code, was_down = Key[name.lower()].value.vk, False

    def report(down: bool) -> None:
        nonlocal was_down
        if down != was_down:  # A held key repeats.
            on_change(was_down := down)

    def on_windows_event(message: int, event: Any) -> None:
        if event.vkCode == code:
            report(message in _WINDOWS_KEY_DOWN)
            listener.suppress_event()

    def on_mac_event(kind: int, event: Any) -> Any:
        from Quartz import CGEventGetIntegerValueField

        if kind not in (_MAC_KEY_DOWN, _MAC_KEY_UP) or CGEventGetIntegerValueField(event, _MAC_KEYCODE_FIELD) != code:
            return event
        report(kind == _MAC_KEY_DOWN)
        return None

    listener = Listener(win32_event_filter=on_windows_event, darwin_intercept=on_mac_event)
    with listener:
        yield
