"""Wyoming, with its library's client."""

import asyncio
import socket
import sys

import pytest
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.error import Error
from wyoming.event import async_read_event
from wyoming.info import Describe, Info
from wyoming.ping import Ping, Pong

from tests.protocols.adapters import (
    SENTENCE,
    THANKS,
    break_the_model,
    pcm,
    pieces,
    run_example,
    says,
    two_turns,
)
from tests.servers import free_port, metric, thread_server, until
from tests.support import silence
from whisper_live.errors import OptionError
from whisper_live.protocols.base import ConnectionInfo
from whisper_live.protocols.wyoming import Wyoming


@pytest.fixture(scope="module")
def server():
    with thread_server(wyoming_port=(port := free_port())) as url:
        yield url, port


@pytest.fixture
async def client(server):
    async with AsyncTcpClient("127.0.0.1", server[1]) as client:
        yield client


async def ask(client, audio, rate=16_000, **wishes):
    await client.write_event(Transcribe(**wishes).event())
    await client.write_event(AudioStart(rate, 2, 1).event())
    for piece in pieces(pcm(audio, rate), 2048):
        await client.write_event(AudioChunk(rate, 2, 1, piece).event())
    await client.write_event(AudioStop().event())
    return await client.read_event()


def test_the_example(server, tmp_path, capsys, monkeypatch):
    assert says(run_example("Wyoming", tmp_path, capsys, monkeypatch, server[1], 10300), SENTENCE.text)


async def test_what_home_assistant_asks_at_set_up(client):
    await client.write_event(Describe().event())
    (program,) = Info.from_event(await client.read_event()).asr
    (model,) = program.models
    assert (program.installed, model.installed, model.name) == (True, True, "tiny")
    assert {"en", "de", "ja"} < set(model.languages)
    await client.write_event(Ping("there?").event())
    assert Pong.from_event(await client.read_event()).text == "there?"


async def test_each_request_gets_one_transcript(client):
    first = Transcript.from_event(await ask(client, two_turns(), 22_050, name="tiny", transcript_terms=["station"]))
    assert says(first.text, f"{SENTENCE.text} {THANKS.text}")
    assert first.language == "en"
    assert Transcript.from_event(await ask(client, silence(1), language="en-GB")).text == ""
    await client.write_event(AudioStop().event())
    assert Transcript.from_event(await client.read_event()).text == ""


def test_all_names_of_a_large_home_are_passed_on_or_the_cut_is_reported():
    def setup(count):
        protocol, names = Wyoming(ConnectionInfo()), [f"Lamp number {n:04}" for n in range(count)]
        list(protocol.receive(Transcribe(transcript_names=names).event()))
        return next(protocol.receive(AudioStart(16_000, 2, 1).event()))

    assert (setup(2000).options.hotwords.count("Lamp"), setup(2000).warnings) == (2000, ())
    assert setup(5000).warnings == ("Only the first 4000 of 5000 names are used",)


async def test_a_failure_of_the_model(client, monkeypatch):
    break_the_model(monkeypatch)
    assert Error.from_event(await ask(client, SENTENCE.audio)).text == "the model broke"


async def test_an_error_reaches_a_client_that_first_sends_all_its_audio(client):
    assert "klingon" in Error.from_event(await ask(client, silence(30), language="klingon")).text
    assert await client.read_event() is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "speaks Wyoming"),
        (b'{"type": "ping", "data": {"text": "\\ud800"}}\n', "ping.text"),
        (b"[1]\n", "speaks Wyoming"),
        (b'{"type": "transcribe", "data": 5}\n', "speaks Wyoming"),
        (b'{"type": "audio-start", "data": {"rate": 16000, "width": 3, "channels": 1}}\n', "width"),
        (b'{"type": "audio-chunk", "payload_length": 9999999999}\n', "limit of 16 MiB"),
        (
            b'{"type": "audio-start", "data": {"rate": 16000, "width": 2, "channels": 1}}\n'
            b'{"type": "audio-chunk", "data": {"rate": 8000, "width": 2, "channels": 1}}\n',
            "those of the first",
        ),
    ],
)
async def test_a_bad_event_gets_its_cause(server, data, cause):
    reader, writer = await asyncio.open_connection("127.0.0.1", server[1])
    writer.write(data)
    assert cause in Error.from_event(await async_read_event(reader)).text
    writer.close()


async def test_a_client_that_leaves_frees_its_place(server, client):
    await client.write_event(AudioStart(16_000, 2, 1).event())
    until(lambda: metric(server[0], "connections_active") == 1)
    await client.disconnect()
    until(lambda: metric(server[0], "connections_active") == 0)


async def test_a_model_that_the_server_lacks_is_refused(client):
    assert "'large-v3' is not available" in Error.from_event(await ask(client, silence(1), name="large-v3")).text


def test_start_up_names_a_port_in_use_and_a_missing_extra(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = thread_server(wyoming_port=taken.getsockname()[1])
        with pytest.raises(OptionError, match="another --wyoming_port"), server:
            pass
    monkeypatch.delitem(sys.modules, "whisper_live.server.transports.wyoming")
    monkeypatch.setitem(sys.modules, "wyoming.event", None)
    with pytest.raises(OptionError, match="wyoming extra"), thread_server(wyoming_port=free_port()):
        pass
