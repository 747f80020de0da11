"""The server as several processes: front ends that run the connections, and an engine for each GPU.

The parent accepts every connection and hands it to the front end that has the fewest. It also holds the coordinator,
replaces a front end that dies or stays frozen, and stops the server if an engine does.
"""

import asyncio
import logging
import os
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from whisper_live.engine.messages import FromEngine
from whisper_live.engine.process import run_engine
from whisper_live.engine.registry import backend_settings
from whisper_live.engine.settings import EngineSettings
from whisper_live.errors import DeviceLostError, OptionError
from whisper_live.runtime.cores import usable_cores
from whisper_live.runtime.link import Failed, Message, SocketLink
from whisper_live.runtime.process import POLL_S, Child, ChildMain, Handoff, Ready, spawn
from whisper_live.runtime.shared_memory import SharedAudio
from whisper_live.server.coordinator import Coordinator, Drain, Granted, Member, SetKeys, ToCoordinator, ToFrontEnd
from whisper_live.server.hosting.listen import (
    WebServer,
    announce_ready,
    listening,
    reload_keys_on_sighup,
    stop_on_signals,
)
from whisper_live.server.service.service import Service
from whisper_live.server.settings import Key, ServerSettings

logger = logging.getLogger(__name__)

_WORKERS_PER_GPU = 12
"""The most front ends that a GPU gets by default."""
_CORES_PER_CPU_WORKER = 16
"""On a CPU, there is by default one front end for this many cores."""
_RESTART_DELAY_S = 1.0
"""The pause before replacing a front end that died while it was starting."""
_EXIT_WAIT_S = 5.0
"""How long a child has to exit before it is killed."""
_HANDSHAKE_S = 1.0
"""For this long a connection that was handed over counts as a front end's, before it shows in the coordinator."""
_UNRESPONSIVE_S = 1.0
"""A front end that has been silent for this long gets connections only if no other can take them."""
_GIVE_UP_S = {"front-end": 20.0, "engine": 120.0}
"""A process that has been silent for this long is killed. An engine gets longer: loading a model can block it."""


def worker_count(settings: ServerSettings) -> int:
    """How many front-end processes to run. None are needed where the model, not Python, is what limits the server."""
    if settings.workers and sys.platform != "linux":
        raise OptionError("--workers above 0 needs Linux")
    if settings.workers is not None or sys.platform != "linux":
        return settings.workers or 0
    if backend_settings(settings).device == "cuda":
        return max(1, min(usable_cores() * 2 // 3, _WORKERS_PER_GPU * len(settings.gpus)))
    return usable_cores() // _CORES_PER_CPU_WORKER


def supervise(settings: ServerSettings, setup: Callable[[], None]) -> None:
    """Serve until SIGTERM or SIGINT. Each child process first calls `setup`, which configures its logging."""
    with listening(settings) as sockets, stop_on_signals(stop := threading.Event()):
        asyncio.run(_Supervisor(settings, setup).run(sockets, stop))


@dataclass(eq=False, slots=True)
class _Process:
    name: str
    process: asyncio.subprocess.Process
    link: SocketLink
    handoff: Handoff
    member: Member | None = None
    ready: bool = False
    failure: Exception | None = None
    handed_s: deque[float] = field(default_factory=deque)

    def connection_count(self, now_s: float) -> int:
        while self.handed_s and self.handed_s[0] < now_s - _HANDSHAKE_S:
            self.handed_s.popleft()
        return len(self.handed_s) + len(self.member.places if self.member else ())

    @property
    def is_responsive(self) -> bool:
        return self.ready and not self.link.closed and self.link.silent_s < _UNRESPONSIVE_S

    @property
    def is_given_up(self) -> bool:
        return self.ready and self.link.silent_s >= _GIVE_UP_S[self.name]

    def fault(self) -> Exception | None:
        if self.failure:
            return self.failure
        if self.process.returncode is not None:
            return DeviceLostError(f"The {self.name} process ended with status {self.process.returncode}")
        if self.is_given_up:
            return DeviceLostError(f"The {self.name} process has not answered for {_GIVE_UP_S[self.name]:g} s")
        return None


class _Supervisor:
    def __init__(self, settings: ServerSettings, setup: Callable[[], None]) -> None:
        self._settings = settings
        self._setup = setup
        self._coordinator = Coordinator(settings)
        self._engines: list[_Process] = []
        self._front_ends: dict[int, _Process] = {}
        self._taken_back: deque[socket.socket] = deque()
        """Connections that a frozen or dead front end never took, on their way to another."""

    async def run(self, sockets: list[socket.socket], stop: threading.Event) -> None:
        accepting: list[asyncio.Task[None]] = []
        reload_keys_on_sighup(self._settings, self._set_keys)
        try:
            for settings in _engine_settings(self._settings):
                self._engines.append(await self._spawn("engine", partial(run_engine, settings), Failed))
            for index in range(self._settings.workers or 1):
                await self._start_front_end(index)
            accepting += (asyncio.create_task(self._accept(listener)) for listener in sockets)
            while not stop.is_set() and not all(each.ready for each in self._children()):
                await self._check(self._children())
            if not stop.is_set():
                announce_ready(self._settings, sockets[0])
            while not stop.is_set():
                await self._check(self._engines)
                await self._replace_dead_front_ends()
                for front_end in self._front_ends.values():
                    if not front_end.is_responsive and any(each.is_responsive for each in self._front_ends.values()):
                        self._take_back_connections(front_end)
                while self._taken_back and self._hand_over(self._taken_back[0]):
                    self._taken_back.popleft().close()
        finally:
            # Without a frozen engine, its sessions end with an error instead of waiting for their text.
            await asyncio.gather(*(_stop(engine) for engine in self._engines if engine.is_given_up))
            draining = (each.link.ask(Drain(), Granted) for each in self._front_ends.values() if each.ready)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.drain_s + _EXIT_WAIT_S):
                    await asyncio.gather(*draining, return_exceptions=True)
            for task in accepting:
                task.cancel()
            await asyncio.gather(*map(_stop, self._front_ends.values()))
            await asyncio.gather(*map(_stop, self._engines))

    def _set_keys(self, keys: tuple[Key, ...]) -> None:
        self._settings = replace(self._settings, keys=keys)
        for front_end in self._front_ends.values():
            front_end.link.send(SetKeys(keys))

    def _children(self) -> list[_Process]:
        return [*self._engines, *self._front_ends.values()]

    async def _check(self, children: Sequence[_Process]) -> None:
        await asyncio.sleep(POLL_S)
        for child in children:
            if fault := child.fault():
                raise fault

    def _take_back_connections(self, front_end: _Process) -> None:
        self._taken_back += (socket.socket(fileno=descriptor) for descriptor in front_end.handoff.take_back())

    async def _replace_dead_front_ends(self) -> None:
        for index, front_end in list(self._front_ends.items()):
            if fault := front_end.fault():
                logger.error("%s. Another takes its place", fault)
                self._take_back_connections(front_end)
                await _stop(front_end)
                if not front_end.ready:
                    await asyncio.sleep(_RESTART_DELAY_S)
                await self._check(self._engines)  # A front end also gives up when an engine has died.
                await self._start_front_end(index)

    async def _spawn(self, name: str, main: ChildMain, incoming: Any, inherited: Sequence[int] = ()) -> _Process:
        process, control, handoff = await spawn(name, main, incoming, self._setup, inherited)
        child = _Process(name, process, SocketLink(ToCoordinator | Ready), handoff)
        if name == "front-end":
            child.member = self._coordinator.attach(child.link)
        pass_on = child.link.on_message

        def handle(message: Message) -> None:
            if isinstance(message, Ready):
                child.ready = True
            elif isinstance(message, Failed):
                child.failure = message.error()
            else:
                pass_on(message)

        child.link.on_message = handle
        await child.link.connect(control)
        return child

    async def _start_front_end(self, index: int) -> None:
        with ExitStack() as ours:
            ours.callback(os.close, audio := SharedAudio.create())
            connections = []
            for engine in self._engines:
                near_end, far_end = map(ours.enter_context, socket.socketpair())
                engine.handoff.give(far_end.fileno(), audio)
                connections.append(near_end.fileno())
            # Only one process can listen on Wyoming's port.
            settings = replace(self._settings, wyoming_port=None) if index else self._settings
            main = partial(_run_front_end, settings, connections, audio)
            self._front_ends[index] = await self._spawn("front-end", main, ToFrontEnd, [*connections, audio])
        if self._settings.keys is not None:  # They may have been reloaded while the process was starting.
            self._front_ends[index].link.send(SetKeys(self._settings.keys))

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                with connection:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    while not self._hand_over(connection):
                        await asyncio.sleep(POLL_S)
            except OSError as error:
                logger.warning("A connection could not be accepted: %s", error)
                await asyncio.sleep(POLL_S)

    def _hand_over(self, connection: socket.socket) -> bool:
        now_s = time.monotonic()
        front_ends = self._front_ends.values()
        for front_end in sorted(front_ends, key=lambda each: (not each.is_responsive, each.connection_count(now_s))):
            with suppress(OSError):  # It is being replaced, or has too many connections waiting.
                front_end.handoff.give(connection.fileno())
                front_end.handed_s.append(now_s)
                return True
        return False


def _engine_settings(settings: ServerSettings) -> list[EngineSettings]:
    """One for each GPU, or one in all on a CPU."""
    common = EngineSettings(**{each.name: getattr(settings, each.name) for each in fields(EngineSettings)})
    hardware = backend_settings(common)
    if hardware.device == "cpu":
        return [common]
    threads = max(1, hardware.threads // len(hardware.gpus))
    return [replace(common, gpus=(gpu,), threads=threads) for gpu in hardware.gpus]


async def _stop(child: _Process) -> None:
    child.link.close()
    child.handoff.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(child.process.wait(), 0 if child.is_given_up else _EXIT_WAIT_S)
    with suppress(ProcessLookupError):
        child.process.kill()
    await child.process.wait()


async def _run_front_end(settings: ServerSettings, connections: Sequence[int], memory: int, child: Child) -> None:
    audio = SharedAudio(memory)
    engines = [SocketLink(FromEngine, audio) for _ in connections]
    for link, descriptor in zip(engines, connections, strict=True):
        await link.connect(socket.socket(fileno=descriptor))
    service = Service(settings, child.link, engines, audio)
    for message in child.early_messages:
        child.link.on_message(message)
    server = WebServer(service)
    adopting: set[asyncio.Task[None]] = set()

    async def adopt_connections() -> None:
        async for (descriptor,) in child.descriptors():
            adopting.add(task := asyncio.create_task(server.adopt(socket.socket(fileno=descriptor))))
            task.add_done_callback(adopting.discard)

    adopting.add(asyncio.create_task(adopt_connections()))
    await server.run_service([], lambda: child.link.closed, lambda: child.link.send(Ready()))
