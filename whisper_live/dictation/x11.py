"""The keyboard of an X11 desktop: typing through the XTEST extension, and watching one key."""

import select
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any

from Xlib import XK, X, error
from Xlib.display import Display
from Xlib.ext import ge, xinput
from Xlib.protocol.event import ClientMessage

from whisper_live.dictation.keyboard import DesktopError
from whisper_live.errors import OptionError

_MODIFIERS = {"shift": X.ShiftMask, "ctrl": X.ControlMask, "alt": X.Mod1Mask, "super": X.Mod4Mask}
_HELD_MODIFIERS = sum(_MODIFIERS.values()) | X.Mod5Mask
"""While one of these is down, a letter would be a shortcut or another letter. Mod5 is AltGr."""
_LOCKS = [caps | number for caps, number in product((0, X.LockMask), (0, X.Mod2Mask))]
"""The states of Caps Lock and Num Lock."""
_LAYOUT_SHIFT = 13
"""The keyboard's state has the number of the active layout from this bit on."""
_UNICODE_KEYSYMS = 0x1000000
"""Beyond Latin-1, a character's keysym is its code point plus this."""
_CONTROL_KEYSYMS = {"\b": XK.XK_BackSpace, "\n": XK.XK_Return}
_LAST_CLICK_BUTTON = 3
"""The buttons after this one are the wheel."""
_POLL_S = 0.01
"""How often a key that is down is checked for its release."""
_IDLE_POLL_S = 0.2
"""How soon the thread that watches a key notices that it should end."""
_PING_TIMEOUT_S = 5.0
"""How long a busy program may take to read its keys."""
_READING_S = 1.0
"""The time that a program which answers no pings, such as xterm, is given to read its keys."""


@contextmanager
def _x_errors() -> Iterator[None]:
    try:
        yield
    except (error.DisplayError, error.ConnectionClosedError, error.XError, OSError) as cause:
        raise DesktopError(f"cannot reach the X11 desktop ({cause})") from cause


def _next_event(display: Any, timeout_s: float) -> Any:
    if not display.pending_events():
        select.select([display], [], [], timeout_s)
    return display.next_event() if display.pending_events() else None


def _parse_key(display: Any, name: str) -> tuple[int, int]:
    """Return the keycode and the modifiers of a name such as "F9" or "ctrl+alt+d"."""
    *modifiers, key = name.lower().split("+")
    keysyms = (keysym for each, keysym in vars(XK).items() if each.lower() == f"xk_{key}")
    keycode = max(map(display.keysym_to_keycode, keysyms), default=0)
    if not keycode or not _MODIFIERS.keys() >= set(modifiers):
        raise OptionError(f"this keyboard has no key {name!r}: give one such as F9, Pause, Control_R or ctrl+alt+d")
    return keycode, sum(_MODIFIERS[each] for each in set(modifiers))


class X11Keyboard:
    """A character that the layout lacks is put on an unused key for as long as it takes to type it."""

    def __init__(self, hotkey: str | None = None, on_xwayland: bool = False) -> None:
        """Xwayland passes our keys on to the desktop, but no change of their meaning, and shows us no other keys."""
        self._on_xwayland = on_xwayland
        with _x_errors():
            self._display = Display()
            if not all(map(self._display.has_extension, ["XTEST", xinput.extname])):
                raise DesktopError("this X server lacks the XTEST or the XInput extension")
            self._root = self._display.screen().root
            self._ignored_keys = {code for codes in self._display.get_modifier_mapping() for code in codes}
            if hotkey:
                self._ignored_keys.add(_parse_key(self._display, hotkey)[0])
            # The release of a desktop's shortcut is not reported, so one for --toggle does not count as typing.
            self._display.xinput_query_version()
            activity = xinput.RawKeyReleaseMask | xinput.RawButtonPressMask
            self._root.xinput_select_events([(xinput.AllMasterDevices, activity)])
            self._focus = self._display.get_input_focus().focus
        self._user_inputs = 0
        """The clicks and the keys since the last call of `cursor_moved`, less our own."""

    def cursor_moved(self) -> bool | None:
        with _x_errors():
            before, self._focus = self._focus, self._display.get_input_focus().focus
            while self._display.pending_events():
                self._count(self._display.next_event())
        inputs, self._user_inputs = self._user_inputs, 0
        return inputs > 0 or before != self._focus or (None if self._on_xwayland else False)

    def type(self, text: str, backspaces: int = 0) -> None:
        text = "\b" * backspaces + text
        with _x_errors():
            while text:
                text = text[self._type_some(text) :]

    def _type_some(self, text: str) -> int:
        """Type until the unused keys run out or the user presses a modifier. Return how many characters that was."""
        while (state := self._root.query_pointer().mask) & _HELD_MODIFIERS:
            time.sleep(_POLL_S)
        keys, unused = self._layout(state >> _LAYOUT_SHIFT)
        shift, caps_lock = (self._display.get_modifier_mapping()[at][0] for at in (X.ShiftMapIndex, X.LockMapIndex))
        borrowed, strokes = [], []
        for character in text:
            if (keysym := _keysym(character)) not in keys:
                if not unused:
                    break
                borrowed.append(code := unused.pop())
                self._display.change_keyboard_mapping(code, [(keysym, keysym)])
                keys[keysym] = code, False
            strokes.append(keys[keysym])
        if not strokes:
            raise DesktopError(f"the keyboard's layout has no {text[0]!r}")
        toggles_lock, typed = [caps_lock] * bool(state & X.LockMask), 0
        try:
            self._press(*toggles_lock)
            while typed < len(strokes) and not self._root.query_pointer().mask & _HELD_MODIFIERS:
                code, shifted = strokes[typed]
                self._press(*[shift] * shifted, code)
                typed += 1
        finally:
            self._press(*toggles_lock)
            if borrowed:
                self._wait_until_read()
            for code in borrowed:
                self._display.change_keyboard_mapping(code, [(X.NoSymbol, X.NoSymbol)])
            self._display.sync()
        return typed

    def _layout(self, number: int) -> tuple[dict[int, tuple[int, bool]], list[int]]:
        """Return each keysym's keycode and whether it needs Shift, and the keycodes that mean nothing."""
        first, last = self._display.display.info.min_keycode, self._display.display.info.max_keycode
        rows = dict(enumerate(self._display.get_keyboard_mapping(first, last - first + 1), first))
        keys: dict[int, tuple[int, bool]] = {}
        for shifted, (code, row) in product((False, True), rows.items()):
            # This table has a fixed place for only the first two layouts. Enter and Backspace are the same in all.
            keysym = row[2 * number + shifted] if number < 2 else row[0] * (row[0] in _CONTROL_KEYSYMS.values())
            keys.setdefault(keysym, (code, shifted))
        return keys, [code for code, row in rows.items() if not any(row) and not self._on_xwayland]

    def _press(self, *codes: int) -> None:
        """Press these keys together."""
        for code in codes:
            self._display.xtest_fake_input(X.KeyPress, code)
        for code in reversed(codes):
            self._display.xtest_fake_input(X.KeyRelease, code)
            self._user_inputs -= code not in self._ignored_keys

    def _count(self, event: Any) -> None:
        if event.type == ge.GenericEventCode:
            _device, _time, code = struct.unpack_from("=HII", event.data)
            is_key = event.evtype == xinput.RawKeyRelease
            self._user_inputs += code not in self._ignored_keys if is_key else code <= _LAST_CLICK_BUTTON

    def _wait_until_read(self) -> None:
        """A program looks a key up when it reads it, so the key must keep its meaning until then.

        Programs answer a ping in the order of their events, which shows that they have read the keys before it.
        """
        protocols, ping = map(self._display.get_atom, ["WM_PROTOCOLS", "_NET_WM_PING"])
        window = self._display.get_input_focus().focus
        with suppress(error.BadWindow):  # The window has just closed.
            while not isinstance(window, int) and ping not in window.get_wm_protocols():
                window = window.query_tree().parent
            if not isinstance(window, int):
                self._root.change_attributes(event_mask=X.SubstructureNotifyMask)  # The answer goes to the root.
                message = 32, [ping, X.CurrentTime, window.id, 0, 0]
                window.send_event(ClientMessage(window=window, client_type=protocols, data=message))
                deadline = time.monotonic() + _PING_TIMEOUT_S
                while (left_s := deadline - time.monotonic()) > 0:
                    if event := _next_event(self._display, left_s):
                        self._count(event)
                        if event.type == X.ClientMessage and list(event.data[1][:3]) == message[1][:3]:
                            break
                self._root.change_attributes(event_mask=X.NoEventMask)
                return
        time.sleep(_READING_S)


def _keysym(character: str) -> int:
    return int(_CONTROL_KEYSYMS.get(character, ord(character) + _UNICODE_KEYSYMS * (character > "\xff")))


@contextmanager
def watch_x11_key(name: str, on_change: Callable[[bool], None]) -> Iterator[None]:
    with _x_errors():
        display = Display()
        keycode, modifiers = _parse_key(display, name)
        taken = error.CatchError(error.BadAccess)
        for locks in _LOCKS:
            # GrabModeSync holds back later keys until we let go of the keyboard, so that none of them is lost to us.
            display.screen().root.grab_key(keycode, modifiers | locks, False, X.GrabModeAsync, X.GrabModeSync, taken)
        repeats = _has_bit(display.get_keyboard_control().auto_repeats, keycode)
        if taken.get_error():
            display.close()
            raise DesktopError(f"another program has taken the key {name}")
        display.change_keyboard_control(key=keycode, auto_repeat_mode=X.AutoRepeatModeOff)

    def watch() -> None:
        down = False
        with suppress(error.ConnectionClosedError):
            try:
                while not closing.is_set():
                    event = _next_event(display, _POLL_S if down else _IDLE_POLL_S)
                    if event and event.type == X.KeyPress:
                        # The press gave us the whole keyboard, and we must type elsewhere while the key is held.
                        display.ungrab_keyboard(X.CurrentTime)
                        display.flush()
                        if not down:
                            on_change(down := True)
                    if down and not _has_bit(display.query_keymap(), keycode):
                        on_change(down := False)
            finally:
                display.change_keyboard_control(key=keycode, auto_repeat_mode=int(repeats))
                display.sync()
                display.close()

    closing, thread = threading.Event(), threading.Thread(target=watch, name="whisper-live key", daemon=True)
    thread.start()
    try:
        yield
    finally:
        closing.set()
        thread.join()


def _has_bit(bits: list[int], keycode: int) -> bool:
    return bool(bits[keycode // 8] >> keycode % 8 & 1)
