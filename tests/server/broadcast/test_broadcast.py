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
from tests.servers import Talk, hello, http_url, process_server, send_audio, talk, thread_server
from whisper_live.enrich.translators import Translator
from whisper_live.errors import ModelError
from whisper_live.protocols.base import ConnectionInfo
from whisper_live.protocols.handshake import parse_handshake
from whisper_live.server.broadcast import broadcasts as broadcast
from whisper_live.server.broadcast import publisher as broadcast_speaker
from whisper_live.server.broadcast.broadcasts import Broadcasts, link_id
from whisper_live.server.broadcast.publisher import Publisher
from whisper_live.server.broadcast.translation import BroadcastTranslator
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


def said(text, start, end, committed=None, **more):
    """Return a message with one segment, which is a partial if `committed` is given."""
    state = {"completed": True} if committed is None else {"completed": False, "committed": committed}
    return {"segments": [{"text": text, "start": start, "end": end, **state, **more}], "final_until": "0"}


def join(broadcasts, uid="a", **handshake):
    setup = parse_handshake(json.dumps({"broadcast": KEY, **handshake})).setup(ConnectionInfo())
    speaker = Publisher(broadcasts, setup, "", lambda messages: asyncio.sleep(0))
    speaker.relay({"uid": uid, "message": "SERVER_READY"})
    return speaker


@pytest.fixture
async def broadcasts(tmp_path):
    return Broadcasts(lambda update: None, tmp_path)


def texts(broadcasts):
    return [fields["text"] for _, fields in broadcasts.by_id[link_id(KEY)].finals]


async def test_text_that_is_sent_again_after_an_outage_is_shown_once(broadcasts):
    first = join(broadcasts)
    first.relay(message((" One.", 0, True), (" Two.", 1, True)))
    first.relay(message((" Two.", 1, True), (" Thr", 2, False)))
    join(broadcasts).relay(message((" two", 1.1, True), (" Two.", 3, True)))
    assert texts(broadcasts) == [" One.", " Two.", " Two."]


async def test_a_resumed_speaker_continues_the_text_that_only_the_viewers_got(broadcasts):
    dead = join(broadcasts)
    shared = broadcasts.by_id[link_id(KEY)]
    for each in said(" One.", 0, 1), said(" Two three.", 1, 3), said(" A farmer watched.", 3, 5):
        dead.relay(each)
    resumed = join(broadcasts, time_offset=1, shown={})
    dead.relay(said(" Late.", 5, 6))
    dead.close()
    assert shared.state == "live"
    resumed.relay(said(" 2 three.", 1, 3))
    resumed.relay(said(" The farmer watched it from", 3, 6, committed=22))
    assert shared.partials == [{"text": " it from", "start": 5, "end": 6, "committed": 3}]
    resumed.relay(said(" The farmer watched it from afar.", 3, 7))
    resumed.relay(said(" Next.", 8, 9))
    resumed.close()
    assert texts(broadcasts) == [" One.", " Two three.", " A farmer watched.", " it from afar.", " Next."]
    assert shared.state == "waiting"


@pytest.mark.parametrize("restarted", [False, True])
async def test_committed_words_outlast_a_resume(broadcasts, restarted):
    partial = said(" A farmer watched it", 1, 3, committed=17)
    if not restarted:
        (first := join(broadcasts)).relay(partial)
        first.close()
    resumed = join(broadcasts, time_offset=1, shown={"partials": partial["segments"] * restarted})
    assert broadcasts.by_id[link_id(KEY)].partials[0]["committed"] == 17
    resumed.relay(said(" The former watch it go.", 1, 4))
    assert texts(broadcasts) == [" A farmer watched it go."]


async def test_a_resume_gives_the_committed_turns_of_several_people_their_own_labels(broadcasts):
    dead = join(broadcasts)
    dead.relay(said(" Well.", 1, 2, speaker="SPEAKER_00"))
    dead.relay(said(" Did he go? Yes, at seven.", 2, 6, committed=26))
    resumed = join(broadcasts, time_offset=1, shown={})
    for text, start, end, speaker in (" Well,", 1, 2, 0), (" did he go?", 2, 4, 1), (" Yes at 7.", 4, 6, 0):
        resumed.relay(said(text, start, end, speaker=f"SPEAKER_0{speaker}"))
    finals = [(fields["text"], fields["speaker"][-1]) for _, fields in broadcasts.by_id[link_id(KEY)].finals]
    assert finals == [(" Well.", "0"), (" Did he go?", "1"), (" Yes, at seven.", "0")]


async def test_a_channel_that_was_ahead_is_not_repeated_after_a_restart(broadcasts):
    shown = {"finals": said(" Two.", 4, 5, channel=1, id=7)["segments"]}
    resumed = join(broadcasts, time_offset=1, shown=shown)
    for text, start, end, channel in (" One.", 2, 3, 1), (" Hello.", 1, 6, 0), (" Too. Three.", 4, 7, 1):
        resumed.relay(said(text, start, end, channel=channel))
    assert texts(broadcasts) == [" Two.", " Hello.", " Three."]


@pytest.mark.parametrize("cleared", [None, "before", "after"])
async def test_a_restarted_server_gets_the_last_finals_back_under_their_ids_unless_cleared(
    broadcasts, cleared, tmp_path
):
    speaker = join(old := Broadcasts(lambda update: None, tmp_path))
    kept = speaker.relay(said(" One.", 0, 1, speaker="SPEAKER_00"))["broadcast_finals"]
    assert "broadcast_finals" not in speaker.relay({"final_until": "2"})
    if cleared:
        (old if cleared == "before" else broadcasts).clear(link_id(KEY))
    kept = speaker.relay({"final_until": "3"}).get("broadcast_finals", kept)
    join(broadcasts, time_offset=3, shown={"finals": kept})
    assert broadcasts.by_id[link_id(KEY)].finals == ([] if cleared else old.by_id[link_id(KEY)].finals)


async def test_a_new_stream_completes_the_last_ones_sentence_and_numbers_speakers_as_its_page_does(broadcasts):
    first = join(broadcasts, shown={})
    first.relay(said(" One.", 0, 9, speaker="SPEAKER_00"))
    first.relay(said(" Cut off", 9, 11, committed=4))
    first.close()
    join(broadcasts, "b", time_offset=1, shown={"first_speaker": 1}).relay(said(" New.", 1, 2, speaker="SPEAKER_00"))
    assert texts(broadcasts) == [" One.", " Cut off", " New."]
    assert broadcasts.by_id[link_id(KEY)].finals[-1][1]["speaker"] == "SPEAKER_01"


async def test_the_speaker_is_told_of_a_revocation_even_one_that_came_before_the_server_knew_the_link(server_url):
    async def told(speaker):
        assert (await Talk().hear(speaker, lambda heard: heard.statuses("WARNING"))).messages[-1]["broadcast_revoked"]

    async def revoke(key):
        link = http_url(server_url, f"/watch/{link_id(key)}")
        async with httpx.AsyncClient() as client:
            await client.delete(link, headers={"Authorization": f"Bearer {key}"})
            assert (await client.get(f"{link}/events")).status_code == 410

    async with websockets.connect(server_url) as speaker, websockets.connect(server_url) as resumed:
        await speaker.send(hello(broadcast=True, language="en"))
        await revoke(json.loads(await speaker.recv())["broadcast_key"])
        await told(speaker)
        await revoke(KEY)
        await resumed.send(hello(broadcast=KEY, language="en"))
        await told(resumed)


async def test_a_revocation_outlasts_a_restart_even_if_the_speaker_was_away(tmp_path):
    before = Broadcasts(lambda update: None, tmp_path)
    join(before).close()
    for id in link_id(KEY), "made-up":
        before.update(id, "revoked")
    after = Broadcasts(lambda update: None, tmp_path)
    join(after).relay(said(" Secret.", 0, 1))
    assert (after.is_revoked(link_id(KEY)), after.is_revoked(".."), after.by_id) == (True, False, {})
    assert [file.name for file in (tmp_path / "revoked-links-v1").iterdir()] == [link_id(KEY)]


async def test_a_viewer_can_begin_now_and_is_told_of_a_clear_that_it_missed(server_url):
    ready = (await talk(server_url, THANKS.audio, broadcast=True)).messages[0]
    link, key = ready["watch_url"], ready["broadcast_key"]
    async with watching(link, **{"Last-Event-ID": "now"}) as viewer:
        assert (await viewer.read_until("waiting")).text == ""
    async with httpx.AsyncClient() as client:
        for offered, status in (KEY, 403), (key, 204):
            reply = await client.delete(f"{link}/text", headers={"Authorization": f"Bearer {offered}"})
            assert reply.status_code == status
    async with watching(link, **{"Last-Event-ID": viewer.events[0]["id"]}) as back, watching(link) as late:
        for each in back, late:
            assert [event["event"] for event in (await each.read_until("waiting")).events] == ["clear", "status"]


@pytest.mark.parametrize(
    ("missed", "ended", "expected"), [(0, False, 0), (8, False, 8), (None, False, 5), (None, True, 9)]
)
async def test_a_translation_begins_with_what_its_viewer_lacks_and_is_cleared_too(broadcasts, missed, ended, expected):
    translator, speaker = BroadcastTranslator(broadcasts, Shouter(), lambda content: None), join(broadcasts)
    speaker.relay(message(*((f" Old{at}.", at, True) for at in range(9))))
    if ended:
        speaker.close()
    shared = broadcasts.by_id[id := link_id(KEY)]
    events = translator.events(id, shared, "de", 0 if missed is None else shared.finals[-missed - 1][0])
    received = await anext(events)
    speaker.relay(message((" New.", 9, True)))
    while b"NEW" not in received:
        received += await anext(events)
    assert received.count(b"OLD") == expected
    broadcasts.clear(id)
    assert b"event: clear" in await anext(events)
    assert not shared.translations["de"].finals


async def test_a_viewer_that_never_reads_costs_bounded_memory(broadcasts):
    speaker = join(broadcasts)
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


async def test_a_front_end_that_starts_late_catches_up_and_forgets_a_speaker_that_died(
    broadcasts, monkeypatch, tmp_path
):
    monkeypatch.setattr(broadcast, "HEARTBEAT_S", 0.01)
    monkeypatch.setattr(broadcast_speaker, "HEARTBEAT_S", 0.01)
    monkeypatch.setattr(broadcast, "KEPT_AFTER_SPEAKER_S", 0.01)
    listeners = []
    speaker = join(Broadcasts(lambda update: [apply(update) for apply in listeners], tmp_path))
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


async def test_a_language_is_translated_once_for_the_viewers_of_all_front_ends(tmp_path):
    shouter, front_ends, id = Shouter(), [], link_id(KEY)

    def add_front_end():
        def publish(content):
            for other in (each for each in front_ends if each[0] is not broadcasts):
                for subscriber in other:
                    asyncio.get_running_loop().call_soon(subscriber.apply, json.loads(json.dumps(content)))

        broadcasts = Broadcasts(publish, tmp_path)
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
    speaker, readers = join(front_ends[0][0]), itertools.count()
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
    broadcasts.update("made up", "revoked")
    assert list(broadcasts.by_id) == ["a", "c", "d"]
