"""Live streams at the pace of speech, and how far their text lags behind."""

import asyncio
import json
import math
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from whisper_live.audio import Samples, to_samples
from whisper_live.client.connection import Connection, Endpoint, InterruptionError
from whisper_live.client.events import ServerError
from whisper_live.client.options import Options

FRAME_S = 0.1
JOINING_S = 4.0
"""The streams start spread over this time, so that their pauses do not coincide."""
_READY_S = 600.0
"""The server may have to download the model."""
_LAST_WORDS_S = 30.0
_PRECISION = 0.15


class Shown(NamedTuple):
    """A segment as it arrived. All times are seconds since the stream began."""

    at_s: float
    start_s: float
    end_s: float
    text: str
    final: bool


@dataclass(slots=True)
class Take:
    shown: list[Shown] = field(default_factory=list)
    fault: str | None = None
    served_by: str = ""
    late_s: float = 0.0
    """The most by which this process was late with a frame."""

    def text_lags_s(self) -> list[float]:
        """For every tenth of a second of speech, the time until text that reaches it was first shown."""
        ends = np.maximum.accumulate([segment.end_s for segment in self.shown])
        spoken = [at for some in self.shown if some.final for at in np.arange(some.end_s, some.start_s, -FRAME_S)]
        return [
            max(0.0, self.shown[first].at_s - at) for at, first in zip(spoken, ends.searchsorted(spoken), strict=True)
        ]

    def final_lags_s(self) -> list[float]:
        return [max(0.0, segment.at_s - segment.end_s) for segment in self.shown if segment.final]


def as_frames(samples: Samples) -> list[bytes]:
    pcm, size = (samples.clip(-1, 1) * 32767).round().astype("<i2"), to_samples(FRAME_S)
    return [pcm[at : at + size].tobytes() for at in range(0, len(pcm), size)]


async def play(endpoint: Endpoint, options: Options, frames: Sequence[bytes], delay_s: float = 0) -> Take:
    """One stream, with no second try. Raises ServerError only for what is not a matter of load."""
    await asyncio.sleep(delay_s)
    take = Take()
    try:
        async with await endpoint.open() as connection:
            await connection.send(json.dumps({"uid": "bench", **options.handshake()}))
            await _converse(connection, frames, take)
            if connection.close_code != CloseCode.NORMAL_CLOSURE:
                take.fault = take.fault or "the connection was lost"
    except (InterruptionError, ConnectionClosed) as error:
        take.fault = take.fault or str(error)
    except TimeoutError:
        take.fault = "the server did not answer in time"
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ServerError(f"{endpoint.name} does not speak WhisperLive's protocol") from error
    return take


async def _converse(connection: Connection, frames: Sequence[bytes], take: Take) -> None:
    async def send() -> None:
        with suppress(ConnectionClosed):
            for count, frame in enumerate(frames, 1):
                if (wait_s := began + count * FRAME_S - time.monotonic()) > 0:
                    await asyncio.sleep(wait_s)
                    take.late_s = max(take.late_s, time.monotonic() - began - count * FRAME_S)
                await connection.send(frame)
            await connection.send(b"END_OF_AUDIO")

    began, sender, final_until_s = 0.0, None, -1.0
    try:
        async with asyncio.timeout(_READY_S) as deadline:
            async for data in connection:
                message = json.loads(data)
                if message.get("status") in ("WAIT", "ERROR"):
                    take.fault = "the server was full" if message["status"] == "WAIT" else str(message["message"])
                    return
                if message.get("message") == "DISCONNECT":
                    take.fault = "a stream reached the server's time limit"
                elif message.get("message") == "SERVER_READY" and not sender:
                    take.served_by = f"{message['model']} on {message['runtime']}"
                    began, sender = time.monotonic(), asyncio.create_task(send())
                    deadline.reschedule(asyncio.get_running_loop().time() + len(frames) * FRAME_S + _LAST_WORDS_S)
                for segment in message.get("segments", ()):
                    span_s = float(segment["start"]), float(segment["end"])
                    shown = Shown(time.monotonic() - began, *span_s, segment["text"], segment["completed"])
                    if shown.text and not (shown.final and shown.end_s <= final_until_s):
                        take.shown.append(shown)
                        final_until_s = shown.end_s if shown.final else final_until_s
    finally:
        if sender:
            sender.cancel()


def stream_counts(first: int, most: int) -> Generator[int, bool, None]:
    """Yield the counts to try, and be sent whether each was held: double until one is not, then halve the gap."""
    held, failed, count = 0, math.inf, min(first, most)
    while True:
        if (yield count):
            held = count
        else:
            failed = count
        if held == most or failed - held <= max(1, held * _PRECISION):
            return
        count = min(2 * held, most) if failed == math.inf else int(held + failed) // 2
