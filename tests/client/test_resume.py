"""Resume with real servers, behind a balancer that sends each connection to the first one that answers."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import pairwise

import numpy as np
import pytest
from websockets.uri import parse_uri

from tests.client.test_splice import assert_committed_text_stays
from tests.servers import process_server
from tests.support import sample, silence, wer, words
from whisper_live.audio import to_samples, to_seconds
from whisper_live.client import AsyncTranscriber, Final, Options, Partial, Reconnecting


@asynccontextmanager
async def balancer(*urls):
    """Yields its URL, and a function that drops its connections."""
    writers = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def relay(reader, writer):
        for address in map(parse_uri, urls):
            with suppress(OSError):
                back_reader, back_writer = await asyncio.open_connection(address.host, address.port)
                writers.extend([writer, back_writer])
                await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))
                return

    async def drop():
        for writer in writers:
            writer.transport.abort()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", drop


async def disturbed(url, disturb):
    """One sentence is made final, and `disturb` strikes while the next is a partial. Checks what comes of it."""
    first, story = np.concatenate([sample("sentence").audio, silence(1.5)]), sample("story").audio
    events, segments = [], []
    cut = to_samples(2)  # just after a word, since a server completes the text if audio stalls
    async with AsyncTranscriber(url, Options(language="en")) as transcriber:
        await transcriber.send(first)
        async for event in transcriber:
            events.append(event)
            if isinstance(event, Final):
                segments.append(event.segment)
                if len(segments) == 1:
                    await transcriber.send(story[:cut])
            if segments and cut and isinstance(event, Partial | Final) and event.segment.start > segments[0].start:
                await disturb()
                await transcriber.send(story[cut:])
                await transcriber.end()
                cut = None
    text, truth = "".join(segment.text for segment in segments), f"{sample('sentence').text} {sample('story').text}"
    assert wer(truth, text) < 0.1, text
    assert len(words(text)) == len(words(truth)), text
    assert_committed_text_stays(events)
    assert all(before.end <= after.start for before, after in pairwise(segments))
    assert segments[-1].end == pytest.approx(to_seconds(len(first) + len(story)), abs=0.6)
    return [event.reason for event in events if isinstance(event, Reconnecting)]


async def test_a_dropped_connection(server_url):
    async with balancer(server_url) as (url, drop):
        assert await disturbed(url, drop) == ["the connection was lost"]


async def test_a_second_replica_takes_over(server_url):
    with process_server() as doomed:

        async def kill():
            doomed.process.terminate()
            await asyncio.to_thread(doomed.process.wait)

        async with balancer(doomed.url, server_url) as (url, _):
            assert await disturbed(url, kill) == ["the server is shutting down"]
