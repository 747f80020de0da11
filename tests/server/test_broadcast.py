"""Broadcasts, as a program sees them. The viewer's page is tested in tests/page."""

import asyncio
import itertools
import json
import re
import tracemalloc
from contextlib import asynccontextmanager

import httpx
import pytest
import websockets

from tests.protocols.adapters import SENTENCE, THANKS, says
from tests.servers import Talk, hello, process_server, send_audio, talk, thread_server
from whisper_live.enrich.translators import Translator
from whisper_live.errors import ModelError
from whisper_live.server import broadcast
from whisper_live.server.broadcast import Broadcasts, Speaker, link_id
from whisper_live.server.broadcast_translation import BroadcastTranslator
from whisper_live.server.routes import watch

KEY = "a-key-of-at-least-22-characters"


async def parse(lines):
    fields = {}
    async for line in lines:
        if line:
            fields.update([line.split(": ", 1)])
        else:
            yield fields | {"data": json.loads(fields["data"])}
            fields = {}


class Viewer:
    def __init__(self, reply):
        self.reply, self.events, self._stream = reply, [], parse(reply.aiter_lines())

    @property
    def text(self):
        return "".join(event["data"]["text"] for event in self.events if event["event"] == "final")

    async def read_until(self, state):
        """Read until the next status event with this state, or with None to the end of the stream."""
        async for event in self._stream:
            self.events.append(event)
            if event["data"] == {"state": state}:
                return self
        assert state is None, self.events
        return self


@asynccontextmanager
async def watching(link, **headers):
    async with (
        httpx.AsyncClient(timeout=120) as client,
        client.stream("GET", f"{link}/events", headers=headers) as reply,
    ):
        yield Viewer(reply)


async def test_a_link_reads_without_a_key_survives_reconnecting_and_is_revoked(monkeypatch):
    monkeypatch.setattr(watch, "MAX_VIEWERS_OF_ONE_BROADCAST", 2)
    with thread_server(api_key="secret") as server:
        url = f"{server}/?token=secret"
        ready = (await talk(url, b"", broadcast=True)).messages[0]
        link, key = ready["watch_url"], ready["broadcast_key"]
        assert link == f"{server.replace('ws', 'http')}/watch/{link_id(key)}"
        async with watching(link) as viewer:
            await viewer.read_until("waiting")
            spoken = await talk(url, SENTENCE.audio, broadcast=key, replace={"station": "harbour"})
            assert spoken.messages[0]["watch_url"] == link
            while "harbour" not in viewer.text:
                await viewer.read_until("waiting")
            assert viewer.text == spoken.text
            assert "station" not in str(viewer.events)

            last_id = [event["id"] for event in viewer.events if "id" in event][-1]
            spoken = await talk(url, THANKS.audio, broadcast=key)
            async with watching(link, **{"Last-Event-ID": last_id}) as late, watching(link) as refused:
                assert (await late.read_until("waiting")).text == spoken.text
                assert refused.reply.status_code == 503

            async with httpx.AsyncClient() as client:
                assert (
                    await client.get(f"{link}/qr.svg", params={"url": "https://elsewhere.example"})
                ).status_code == 400
                assert (await client.get(f"{link}/events?language=de")).status_code == 400
                assert (await client.get(f"{link}x/events")).status_code == 404
                for offered, status in (link.rpartition("/")[2], 403), ("secret", 403), (key, 204):
                    assert (
                        await client.delete(link, headers={"Authorization": f"Bearer {offered}"})
                    ).status_code == status
                await viewer.read_until("revoked")
                await viewer.read_until(None)
                await talk(url, b"", broadcast=key)
                assert (await client.get(f"{link}/events")).status_code == 410


async def test_a_key_that_could_be_guessed_is_refused(server_url):
    assert "broadcast" in (await talk(server_url, b"", broadcast="lecture")).statuses("ERROR")[0]
    assert "watch_url" not in (await talk(server_url, b"", broadcast=False)).messages[0]


async def test_viewers_on_every_front_end_get_the_last_words_at_a_shutdown():
    with process_server("--workers", "2", "--threads", "1") as server:
        async with websockets.connect(server.url) as speaker:
            await speaker.send(hello(broadcast=True))
            link = json.loads(await speaker.recv())["watch_url"]
            await send_audio(speaker, SENTENCE.audio)
            await Talk().hear(speaker, lambda heard: heard.partials)
            joined = asyncio.Barrier(13)

            async def view():
                async with watching(link) as viewer:
                    await viewer.read_until("live")
                    await joined.wait()
                    return (await viewer.read_until(None)).text

            viewers = asyncio.gather(*(view() for _ in range(12)))
            await asyncio.wait_for(joined.wait(), 60)
            server.process.terminate()
            assert all(says(text, SENTENCE.text) for text in await viewers)


def message(*segments):
    fields = [
        {"text": text, "start": at, "end": at + 1, "completed": done, "language": "en"} for text, at, done in segments
    ]
    return {"segments": fields, "final_until": "0"}


@pytest.fixture
async def broadcasts():
    return Broadcasts(lambda update: None)


def texts(broadcasts):
    return [fields["text"] for _, fields in broadcasts.by_id[link_id(KEY)].finals]


async def test_text_that_is_sent_again_after_an_outage_is_shown_once(broadcasts):
    first, second = Speaker(broadcasts, KEY, ""), Speaker(broadcasts, KEY, "")
    first.relay(message((" One.", 0, True), (" Two.", 1, True)))
    first.relay(message((" Two.", 1, True), (" Thr", 2, False)))
    second.relay(message((" two", 1.1, True), (" Two.", 3, True)))
    assert texts(broadcasts) == [" One.", " Two.", " Two."]


async def test_a_viewer_that_never_reads_costs_bounded_memory(broadcasts):
    speaker = Speaker(broadcasts, KEY, "")
    stuck = broadcasts.by_id[link_id(KEY)].events(0)
    await anext(stuck)
    tracemalloc.start()
    try:
        for at in range(300):
            speaker.relay(message((f" {at}" + "x" * 2000, at, True), ("y" * 2000, at + 1, False)))
            await asyncio.sleep(0)
        assert tracemalloc.get_traced_memory()[0] < 200_000  # The text was 1,200,000 bytes.
    finally:
        tracemalloc.stop()
    assert sum(map(len, texts(broadcasts))) <= broadcast.KEPT_CHARACTERS
    assert b" 299x" in await anext(stuck)


async def test_a_front_end_that_starts_late_catches_up_and_forgets_a_speaker_that_died(broadcasts, monkeypatch):
    monkeypatch.setattr(broadcast, "HEARTBEAT_S", 0.01)
    monkeypatch.setattr(broadcast, "KEPT_AFTER_SPEAKER_S", 0.01)
    listeners = []
    speaker = Speaker(Broadcasts(lambda update: [apply(update) for apply in listeners]), KEY, "")
    speaker.relay(message((" One.", 0, True)))
    listeners.append(broadcasts.apply)
    while not broadcasts.by_id:
        await asyncio.sleep(0)
    listeners.clear()
    assert texts(broadcasts) == [" One."]
    events = [event async for event in broadcasts.by_id[link_id(KEY)].events(0)]
    assert b"waiting" in b"".join(events)
    assert not broadcasts.by_id


async def test_a_quiet_stream_repeats_its_status_to_every_viewer(broadcasts, monkeypatch):
    monkeypatch.setattr(broadcast, "KEEPALIVE_S", 0.01)
    broadcasts.update("a", "waiting")

    async def third_piece():
        events = broadcasts.by_id["a"].events(0)
        return [await anext(events) for _ in range(3)][-1]

    pieces = await asyncio.gather(*(third_piece() for _ in range(50)))
    assert set(pieces) == {b'event: status\ndata: {"state": "waiting"}\n\n'}


class Shouter(Translator):
    def __init__(self):
        self.asked = []

    async def translate(self, sentence, source, target):
        self.asked.append((sentence, target))
        if sentence == "Hard.":
            raise ModelError("it is too hard")
        return sentence.upper()

    async def close(self):
        pass


async def test_a_language_is_translated_once_for_the_viewers_of_all_front_ends():
    shouter, front_ends, id = Shouter(), [], link_id(KEY)

    def add_front_end():
        def publish(content):
            for other in (each for each in front_ends if each[0] is not broadcasts):
                for subscriber in other:
                    asyncio.get_running_loop().call_soon(subscriber.apply, json.loads(json.dumps(content)))

        broadcasts = Broadcasts(publish)
        front_ends.append((broadcasts, BroadcastTranslator(broadcasts, shouter, publish)))

    async def read(broadcasts, translator):
        received = b""
        async for piece in translator.events(id, broadcasts.by_id[id], "de", 0):
            received += piece
            if b"LAST" in piece and next(readers) == 5:
                front_ends[1][0].update(id, "revoked")
        return re.findall(r'final\n.*\n.*"text": " (\w+)\.", "language": "(..)', received.decode())

    for _ in range(3):
        add_front_end()
    speaker, readers = Speaker(front_ends[0][0], KEY, ""), itertools.count()
    speaker.relay(message(*((f" Old{at}.", at, True) for at in range(7))))
    await asyncio.sleep(0)
    viewers = asyncio.gather(*(read(*front_end) for front_end in front_ends * 2))
    while not shouter.asked:
        await asyncio.sleep(0)
    speaker.relay(message((" Hard.", 8, True), (" Last.", 9, True)))
    speaker.close()
    expected = [*((f"OLD{at}", "de") for at in range(2, 7)), ("Hard", "en"), ("LAST", "de")]
    assert await viewers == [expected] * 6
    assert len(shouter.asked) == 7
    assert not any(broadcasts.by_id[id].translations["de"].finals for broadcasts, _ in front_ends)


async def test_viewers_can_choose_only_so_many_languages(broadcasts):
    translator = BroadcastTranslator(broadcasts, Shouter(), lambda content: None)
    broadcasts.update("a", "waiting")
    for language in "de", "fr", "es", "it", "pt", "nl", "pl", "sv":
        assert translator.has_room(broadcasts.by_id["a"], language)
        await anext(translator.events("a", broadcasts.by_id["a"], language, 0))
    assert [translator.has_room(broadcasts.by_id["a"], language) for language in ("de", "ja")] == [True, False]


async def test_only_a_broadcast_with_no_speaker_makes_room(broadcasts, monkeypatch):
    monkeypatch.setattr(broadcast, "MAX_BROADCASTS", 3)
    for id, state in ("a", "live"), ("b", "waiting"), ("c", "waiting"), ("d", "live"):
        broadcasts.update(id, state)
    assert list(broadcasts.by_id) == ["a", "c", "d"]
