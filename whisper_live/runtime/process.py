"""How a child process starts, takes file descriptors from its parent, and ends, and how many it may hold."""

import asyncio
import gc
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from whisper_live.errors import WhisperLiveError
from whisper_live.runtime.link import Failed, Link, Message, SocketLink

POLL_S = 0.05
"""How often a process looks whether it should stop."""


def raise_file_limit() -> None:
    """Each connection is an open file, and the usual soft limit is 1,024."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class Ready(Message):
    """From a child to the parent. A child that cannot start, or cannot go on, sends Failed."""


class Handoff:
    """The parent's side of the channel through which a child takes file descriptors.

    The parent keeps the child's end open too, so that it can take back what a frozen or dead child has left there.
    """

    def __init__(self) -> None:
        self._our_end, self.their_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._our_end.setblocking(False)
        self.their_end.setblocking(False)

    def give(self, *descriptors: int) -> None:
        """Raises OSError if too many are waiting."""
        socket.send_fds(self._our_end, [b"."], descriptors)

    def take_back(self) -> list[int]:
        """The descriptors that the child has not taken, and now never will."""
        descriptors = []
        with suppress(BlockingIOError):
            while True:
                descriptors += socket.recv_fds(self.their_end, 1, 2)[1]
        return descriptors

    def close(self) -> None:
        self._our_end.close()
        self.their_end.close()


@dataclass(frozen=True, slots=True)
class Child:
    """What a child process is given."""

    link: Link
    """To the parent, which closes it to make the child exit."""
    handoff: socket.socket
    early_messages: list[Message]
    """Those that came before `link.on_message` was set."""

    async def descriptors(self) -> AsyncIterator[list[int]]:
        """Each group of file descriptors that the parent hands over."""
        readable, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_reader(self.handoff, readable.set)
        try:
            while True:
                await readable.wait()
                try:
                    data, descriptors, _, _ = socket.recv_fds(self.handoff, 1, 2)
                except BlockingIOError:
                    readable.clear()
                    continue
                if not data:
                    return
                if descriptors:  # There are none if this process is at its limit of open files.
                    yield descriptors
        finally:
            loop.remove_reader(self.handoff)


ChildMain = Callable[[Child], Awaitable[None]]


async def spawn(
    name: str, main: ChildMain, incoming: Any, setup: Callable[[], None], inherited: Sequence[int] = ()
) -> tuple[asyncio.subprocess.Process, socket.socket, Handoff]:
    """Run `setup` and then `main` in a new process, whose link to us accepts the `incoming` message types.

    Returns the process, the socket for that link, and the channel through which it takes file descriptors. No socket
    has an address, so no other process can connect to one.
    """
    control, their_control = socket.socketpair()
    handoff = Handoff()
    with their_control:
        descriptors = their_control.fileno(), handoff.their_end.fileno()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", _BOOTSTRAP, name),
            stdin=asyncio.subprocess.PIPE,
            pass_fds=(*descriptors, *inherited),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
    assert process.stdin
    process.stdin.write(pickle.dumps(setup) + pickle.dumps(partial(_run_child, main, incoming, *descriptors)))
    return process, control, handoff


# A terminal or systemd signals every process of the server. Only the parent may act on that, and it drains the others.
_BOOTSTRAP = f"""import signal
for number in {int(signal.SIGINT)}, {int(signal.SIGTERM)}, signal.SIGHUP: signal.signal(number, signal.SIG_IGN)
from {__name__} import child_main; child_main()"""


def child_main() -> None:
    """Read what to run from standard input, a pipe that only the parent holds, and exit at once if the parent dies."""
    setup, run = pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)

    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, name="parent", daemon=True).start()
    gc.set_threshold(20_000)  # At the default of 700, the objects of a few jobs are enough to start a collection.
    setup()
    run()
    os._exit(0)  # Without this, a thread that is still loading a model would be waited for.


def _run_child(main: ChildMain, incoming: Any, control: int, handoff: int) -> None:
    import uvloop

    async def run() -> None:
        link = SocketLink(incoming)
        early: list[Message] = []
        link.on_message = early.append
        await link.connect(socket.socket(fileno=control))
        try:
            await main(Child(link, socket.socket(fileno=handoff), early))
        except WhisperLiveError as error:
            link.send(Failed.of(0, error))
            while not link.closed:
                await asyncio.sleep(POLL_S)

    uvloop.new_event_loop().run_until_complete(run())
