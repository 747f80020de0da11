"""Plays audio to any server of WhisperLive's protocol at the pace of speech, and records when each text arrived."""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from whisper_live.audio import Samples, to_samples
from whisper_live.client.connection import Endpoint, InterruptionError
from whisper_live.client.events import ServerError
from whisper_live.client.lag import View

FRAME_S = 0.1
JOINING_S = 4.0
"""The streams of a round start spread over this time, so that their pauses do not coincide."""
_READY_WAIT_S = 600.0
"""Long, because the server may have to download the model."""
_PRECISION = 0.15
Frames: TypeAlias = Sequence[bytes] | AsyncIterable[bytes]


@dataclass(slots=True)
class Playback:
    """What happened on one stream."""

    views: list[View] = field(default_factory=list)
    """The text after each change."""
    finals: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """The completed segments as the server sent them, by start and end."""
    fault: str | None = None
    served_by: str = ""
    ready_s: float | None = None
    """The time from connecting to being admitted, if the stream was."""
    began_s: float = 0.0
    """When the audio began, on the monotonic clock."""
    late_s: float = 0.0
    """The longest delay of a frame that was this process's own fault."""

    @property
    def text(self) -> str:
        return self.views[-1].final + self.views[-1].partial if self.views else ""

    def record(self, at_s: float, segments: Sequence[dict[str, Any]]) -> None:
        before = self.views[-1] if self.views else View(0, "", "", "")
        final, partial, committed = before.final, "", ""
        for segment in segments:
            if not segment["completed"]:
                partial, committed = segment["text"], segment["text"][: segment.get("committed", 0)]
            elif self.finals.get(span := (segment["start"], segment["end"])) != segment:
                self.finals[span] = segment
                final = "".join([known["text"] for known in self.finals.values()])
        if (final, partial, committed) != before[1:]:
            self.views.append(View(at_s, final, partial, committed))


def as_frames(samples: Samples) -> list[bytes]:
    """Cut audio into frames of `FRAME_S`, as int16."""
    pcm, size = (samples.clip(-1, 1) * 32767).round().astype("<i2"), to_samples(FRAME_S)
    return [pcm[at : at + size].tobytes() for at in range(0, len(pcm), size)]


async def play(
    endpoint: Endpoint,
    handshake: Mapping[str, Any],
    frames: Frames,
    delay_s: float = 0,
    wait_s: float = 30,
    on_message: Callable[[dict[str, Any]], None] | None = None,
) -> Playback:
    """Play one stream after `delay_s`, and wait up to `wait_s` for its last words. It is never resumed.

    Frames go at the pace of speech, or all at once if the handshake has `live: false`. An asynchronous source sets
    its own pace. A failure that load can cause is recorded as the playback's `fault`. Any other raises ServerError.
    """
    await asyncio.sleep(delay_s)
    playback, opened, loop = Playback(), time.monotonic(), asyncio.get_running_loop()

    async def send() -> None:
        with suppress(ConnectionClosed):
            if isinstance(frames, Sequence):
                deadline.reschedule(loop.time() + len(frames) * FRAME_S + wait_s)
                for count, frame in enumerate(frames, 1):
                    due_s = playback.began_s + count * FRAME_S
                    if handshake.get("live", True) and (early_s := due_s - time.monotonic()) > 0:
                        await asyncio.sleep(early_s)
                        playback.late_s = max(playback.late_s, time.monotonic() - due_s)
                    await connection.send(frame)
            else:
                deadline.reschedule(None)
                async for frame in frames:
                    await connection.send(frame)
                deadline.reschedule(loop.time() + wait_s)
            await connection.send(b"END_OF_AUDIO")

    partial_start_s = math.inf
    try:
        async with (
            await endpoint.open() as connection,
            asyncio.timeout(_READY_WAIT_S) as deadline,
            AsyncExitStack() as at_end,
        ):
            await connection.send(json.dumps({"uid": "bench", **handshake}))
            async for data in connection:
                message = json.loads(data)
                if on_message:
                    on_message(message)
                if message.get("status") in ("WAIT", "ERROR"):
                    playback.fault = "the server was full" if message["status"] == "WAIT" else str(message["message"])
                    break
                if message.get("message") == "DISCONNECT":
                    playback.fault = "a stream reached the server's time limit"
                elif message.get("message") == "SERVER_READY" and playback.ready_s is None:
                    at_end.callback(asyncio.create_task(send()).cancel)
                    playback.began_s = time.monotonic()
                    playback.served_by = f"{message.get('model')} on {message.get('runtime')}"
                    playback.ready_s = playback.began_s - opened
                elif segments := message.get("segments"):
                    playback.record(time.monotonic() - playback.began_s, segments)
                    partial_start_s = float(segments[-1]["start"])
                elif float(message.get("final_until", 0)) > partial_start_s:
                    playback.record(time.monotonic() - playback.began_s, [])  # Any partial is withdrawn.
            if connection.close_code != CloseCode.NORMAL_CLOSURE:
                playback.fault = playback.fault or "the connection was lost"
    except (InterruptionError, ConnectionClosed) as error:
        playback.fault = playback.fault or str(error)
    except TimeoutError:
        playback.fault = "the server did not answer in time"
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ServerError(f"{endpoint.name} does not speak WhisperLive's protocol") from error
    return playback


def search_counts(first: int, most: int, is_held: Callable[[int], bool]) -> None:
    """Try counts of streams: double the count until one is not held, and then halve the gap."""
    held, failed, count = 0, math.inf, min(first, most)
    while held < most and failed - held > max(1, held * _PRECISION):
        held, failed = (count, failed) if is_held(count) else (held, count)
        count = min(2 * held, most) if failed == math.inf else int(held + failed) // 2
