"""What an engine does when it has a process of its own."""

import asyncio
import gc
import socket
from contextlib import suppress

from whisper_live.engine.core import EngineCore
from whisper_live.engine.messages import ToEngine
from whisper_live.engine.settings import EngineSettings
from whisper_live.runtime.link import SocketLink
from whisper_live.runtime.process import POLL_S, Child, Ready
from whisper_live.runtime.shared_memory import SharedAudio


async def run_engine(settings: EngineSettings, child: Child) -> None:
    """Serve the front ends whose socket and shared audio the parent hands over, until the parent closes its link."""
    engine = EngineCore(settings)
    engine.metrics.measure_process("engine")

    async def attach_front_ends() -> None:
        async for connection, audio in child.descriptors():
            link = SocketLink(ToEngine, SharedAudio(audio))
            engine.attach(link)
            with suppress(OSError):  # The front end has died already.
                await link.connect(socket.socket(fileno=connection))

    attaching, starting = asyncio.create_task(attach_front_ends()), asyncio.create_task(engine.start())
    while not (starting.done() or child.link.closed):
        await asyncio.wait([starting], timeout=POLL_S)
    if starting.done():
        starting.result()
        gc.freeze()  # A full collection over all that torch has imported stalls every stream for 0.1 s.
        child.link.send(Ready())
    while not (child.link.closed or engine.failure):
        await asyncio.sleep(POLL_S)
    if engine.failure:
        raise engine.failure
    attaching.cancel()
