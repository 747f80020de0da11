"""Voice activity for all sessions, in one thread. Audio that arrives during a call shares the next."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from whisper_live.audio import Samples
from whisper_live.audio.vad import Probabilities, Vad, VadStream


class VadBatcher:
    def __init__(self, vad: Vad) -> None:
        self._vad = vad
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="vad")
        self._waiting: list[tuple[VadStream, Samples, asyncio.Future[Probabilities]]] = []
        self._running: asyncio.Task[None] | None = None

    async def score(self, stream: VadStream, samples: Samples) -> Probabilities:
        """A stream must await one call before it makes the next."""
        if not stream.completes_frame(samples):
            stream.take_frames(samples)
            return np.zeros(0, np.float32)
        result = asyncio.get_running_loop().create_future()
        self._waiting.append((stream, samples, result))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())
        probabilities: Probabilities = await result
        return probabilities

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    async def _run(self) -> None:
        while batch := [entry for entry in self._waiting if not entry[2].cancelled()]:
            self._waiting = []
            try:
                scores = await asyncio.wrap_future(self._thread.submit(self._vad.score, [entry[:2] for entry in batch]))
            except Exception as error:
                for *_, result in batch:
                    if not result.done():
                        result.set_exception(error)
            else:
                for (*_, result), probabilities in zip(batch, scores, strict=True):
                    if not result.done():
                        result.set_result(probabilities)
        self._waiting = []
