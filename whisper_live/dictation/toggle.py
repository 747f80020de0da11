"""How `dictate --toggle` reaches the `dictate` that is running. It imports little, since the user is waiting."""

import getpass
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path

from whisper_live.errors import WhisperLiveError

_TOGGLE = b"toggle"


def _address() -> str:
    """Return a socket that only this user can reach, since whoever reaches it can open the microphone."""
    if sys.platform == "win32":
        return rf"\\.\pipe\whisper-live-dictate-{getpass.getuser()}"
    folder = Path(os.environ.get("XDG_RUNTIME_DIR") or Path.home() / ".cache") / "whisper-live-dictate"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return str(folder / "socket")


def send_toggle() -> None:
    try:
        with Client(_address()) as connection:
            connection.send_bytes(_TOGGLE)
    except OSError as error:
        raise WhisperLiveError("there is nothing to toggle: start `whisper-live dictate` first") from error


@contextmanager
def serve_toggles(on_toggle: Callable[[], None]) -> Iterator[None]:
    """Call `on_toggle` for each `send_toggle`, in another thread. Raises WhisperLiveError if that is done already."""
    with suppress(OSError):
        Client(_address()).close()
        raise WhisperLiveError("it is already running")
    try:
        if sys.platform != "win32":
            Path(_address()).unlink(missing_ok=True)  # A process that was killed has left it.
        listener = Listener(_address())
    except OSError as error:
        raise WhisperLiveError(f"cannot make the socket for --toggle: {error}") from error

    def serve() -> None:
        with suppress(OSError):  # The listener is closed.
            while True:
                with listener.accept() as connection, suppress(EOFError, OSError):
                    if connection.recv_bytes(len(_TOGGLE)) == _TOGGLE:
                        on_toggle()

    with listener:
        threading.Thread(target=serve, name="whisper-live toggle", daemon=True).start()
        yield
