"""OpenAI's Realtime transcription, with its SDK."""

import base64
import io
import json
import re
from contextlib import ExitStack

import openai
import pytest
import soundfile
import soxr
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets import ConnectionClosed
from websockets.sync.client import connect

from tests.protocols.adapters import (
    KEY,
    SENTENCE,
    THANKS,
    break_the_model,
    pcm,
    pieces,
    port_of,
    run_example,
    says,
    started,
    two_turns,
)
from tests.servers import http_url, thread_server
from tests.support import silence, words
from whisper_live.protocols.realtime import Realtime
from whisper_live.session.events import Final, Flushed, Partial, Segment, TurnEnded, TurnStarted

EVENTS = TypeAdapter(RealtimeServerEvent)
ENGLISH = {"model": "gpt-4o-transcribe", "language": "en"}


def session(**audio_input):
    return {"type": "transcription", "audio": {"input": audio_input}}


class Call:
    def __init__(self, connection):
        self.connection = connection
        self.buffer = connection.input_audio_buffer

    def update(self, **audio_input):
        self.connection.session.update(session=session(**audio_input))
        return self.until("updated")[-1].session.audio.input

    def say(self, audio):
        for piece in pieces(audio if isinstance(audio, bytes) else pcm(audio, 24_000)):
            self.buffer.append(audio=base64.b64encode(piece).decode())

    def until(self, kind):
        """The events up to one whose type ends so, each validated."""
        events = []
        while not events or not events[-1].type.endswith(kind):
            events.append(EVENTS.validate_json(self.connection.recv_bytes()))
            assert events[-1].type != "error" or kind == "error", events[-1]
        return events

    def commit(self):
        self.buffer.commit()
        return self.until("completed")


def dial(url):
    client = openai.OpenAI(base_url=http_url(url, "/v1"), api_key=KEY)
    return client.realtime.connect(extra_query={"intent": "transcription"})


@pytest.fixture
def call(server_url):
    with dial(server_url) as connection:
        call = Call(connection)
        assert [event.session.type for event in call.until("session.created")] == ["transcription"]
        yield call


def kinds(events):
    return [event.type.rpartition(".")[2] for event in events if not event.type.endswith("delta")]


def test_the_example(server_url, tmp_path, capsys, monkeypatch):
    assert says(run_example("OpenAI Realtime", tmp_path, capsys, monkeypatch, port_of(server_url)), SENTENCE.text)


def test_turns_as_livekit_asks_for_them(call):
    turns = {"type": "server_vad", "threshold": 0.5, "prefix_padding_ms": 600, "silence_duration_ms": 350}
    held = call.update(
        format={"type": "audio/pcm", "rate": 24_000},
        transcription={"model": "gpt-transcribe", "languages": ["en"], "keywords": []},
        turn_detection=turns,
        noise_reduction={"type": "near_field"},
    )
    assert held.turn_detection.to_dict() == turns
    call.say(two_turns())
    first, second = call.until("completed"), call.until("completed")
    for events, spoken in (first, SENTENCE), (second, THANKS):
        assert kinds(events) == ["speech_started", "speech_stopped", "committed", "completed"]
        assert len({event.item_id for event in events}) == 1
        assert says(events[-1].transcript, spoken.text)
        assert "".join(event.delta for event in events if event.type.endswith("delta")) == events[-1].transcript
        assert events[-1].languages[0].code == "en"
    assert second[-2].previous_item_id == first[-1].item_id != second[-1].item_id
    assert 300 < first[0].audio_start_ms < first[-3].audio_end_ms < second[0].audio_start_ms - 1000


def test_manual_commits_as_pipecat_makes_them(call):
    assert call.update(transcription=ENGLISH | {"delay": "low"}, turn_detection=None).turn_detection is None
    call.say(two_turns())
    events = call.commit()
    assert kinds(events) == ["committed", "completed"]
    assert says(events[-1].transcript, f"{SENTENCE.text} {THANKS.text}")
    assert events[-1].usage.seconds == pytest.approx(len(two_turns()) / 16_000, abs=0.01)
    assert call.commit()[-1].transcript == ""


def test_telephone_audio_and_a_change_of_settings_before_the_commit(call):
    call.update(transcription=ENGLISH, turn_detection=None, format={"type": "audio/pcmu"})
    soundfile.write(file := io.BytesIO(), soxr.resample(SENTENCE.audio, 16_000, 8_000), 8_000, "ULAW", format="RAW")
    call.say(file.getvalue())
    held = call.update(format={"type": "audio/pcm"}, transcription={"prompt": "A station."})
    assert (held.transcription.language, held.turn_detection) == ("en", None)
    call.say(THANKS.audio)
    # Whisper-tiny mishears a word or two of the middle at 8 kHz.
    assert re.search("morning train.*station.*thank you", call.commit()[-1].transcript.lower())


def test_cleared_audio_is_in_no_transcript(call):
    call.update(transcription=ENGLISH, turn_detection=None)
    call.say(SENTENCE.audio[:32_000])  # Too short for a word to be committed before the clear arrives.
    call.buffer.clear()
    call.say(THANKS.audio)
    events = call.commit()
    assert kinds(events) == ["cleared", "committed", "completed"]
    deltas = "".join(event.delta for event in events if event.type.endswith("delta"))
    assert words(events[-1].transcript) == words(deltas) == ["thank", "you"]


@pytest.mark.parametrize("kind", ["session.update", "transcription_session.update"])
def test_the_settings_of_the_beta(call, kind):
    settings = {"input_audio_format": "g711_ulaw", "input_audio_transcription": ENGLISH, "turn_detection": None}
    call.connection.send_raw(json.dumps({"type": kind, "session": settings | {"model": "gpt-realtime"}}))
    assert json.loads(call.connection.recv_bytes())["type"] == f"{kind}d"
    soundfile.write(file := io.BytesIO(), soxr.resample(THANKS.audio, 16_000, 8_000), 8_000, "ULAW", format="RAW")
    call.say(file.getvalue())
    assert words(call.commit()[-1].transcript) == ["thank", "you"]


def test_a_model_without_server_vad_waits_for_livekits_commit(call):
    assert call.update(transcription={"model": "gpt-live-transcribe", "languages": ["en"]}).turn_detection is None
    call.say(two_turns())
    events = call.commit()
    assert kinds(events) == ["committed", "completed"]
    assert says(events[-1].transcript, f"{SENTENCE.text} {THANKS.text}")
    held = call.update(transcription={"model": "gpt-realtime-whisper"}, turn_detection={"type": "server_vad"})
    assert held.turn_detection.type == call.update(transcription={"prompt": "A train."}).turn_detection.type


def test_a_session_does_not_go_on_without_the_redaction_that_it_asked_for(call):
    call.connection.send({"type": "session.update", "session": {"redact": ["pii"]}})
    assert call.until("error")[-1].error.param == "session.redact"
    with pytest.raises(ConnectionClosed, match="1008"):
        call.connection.recv()


def test_a_bad_event_is_answered_and_the_session_goes_on(call):
    for event, field in [
        ({"type": "input_audio_buffer.append", "audio": "no base64!"}, "audio"),
        ({"type": "input_audio_buffer.append"}, "audio"),
        ({"type": "response.create"}, "type"),
        ({"type": "session.update", "session": {"audio": 5}}, "session.audio"),
        ({"type": "session.update", "session": session(format="pcm")}, "session.audio.input.format"),
        (
            {"type": "session.update", "session": session(transcription={"language": "klingon"})},
            "session.audio.input.transcription.language",
        ),
    ]:
        call.connection.send(event | {"event_id": "mine"})
        error = call.until("error")[-1].error
        assert (error.param, error.event_id) == (field, "mine")
    call.update(transcription=ENGLISH, something_new=1)
    call.say(THANKS.audio)
    assert says(call.commit()[-1].transcript, THANKS.text)


def test_a_failure_of_the_model(call, monkeypatch):
    break_the_model(monkeypatch)
    call.buffer.append(audio=base64.b64encode(pcm(two_turns(), 24_000)).decode())
    assert call.until("failed")[-1].error.message == "the model broke"
    with pytest.raises(ConnectionClosed, match="1011"):
        call.connection.recv()


def test_a_browsers_key_a_full_server_and_a_shutdown():
    server = ExitStack()
    url = server.enter_context(thread_server(api_key=KEY, max_clients=1))
    offers = ["realtime", f"openai-insecure-api-key.{KEY}"]
    with server, connect(f"{url}/v1/realtime", subprotocols=offers, max_queue=None) as first:
        first.send("not JSON")
        first.send(
            json.dumps({"type": "session.update", "session": session(transcription=ENGLISH, turn_detection=None)})
        )
        audio = base64.b64encode(pcm(SENTENCE.audio, 24_000) + pcm(silence(1), 24_000)).decode()
        first.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
        heard = [json.loads(first.recv())["type"].rpartition(".")[2] for _ in range(4)]
        assert heard == ["created", "error", "updated", "delta"]
        with dial(url) as second, pytest.raises(ConnectionClosed, match=r"1013.*limit of 1 clients"):
            second.recv()  # It gets no `session.created`.
        first.send(json.dumps({"type": "session.update", "session": session(transcription={"prompt": "A train."})}))
        while json.loads(first.recv())["type"] != "session.updated":  # The call keeps its place on the full server.
            pass
        server.close()
        last = []
        with pytest.raises(ConnectionClosed, match="1012"):
            last.extend(map(json.loads, first))
    assert says(last[-1]["transcript"], SENTENCE.text)


def test_semantic_vad_waits_as_long_as_its_eagerness_says():
    def semantic_turns(**turns):
        update = {"type": "session.update", "session": session(turn_detection=turns | {"threshold": 0.4})}
        return started(Realtime).receive(json.dumps(update))[0].options.semantic_turns

    assert (semantic_turns(), semantic_turns(type="semantic_vad", eagerness="low").max_pause_ms) == (None, 8000)


def test_deltas_hold_only_committed_text():
    def segment(text):
        return Segment(0, 16_000, text, "en")

    events = [
        Partial(segment(" I scream for"), 13, 0),
        Partial(segment(" Ice cream for"), 14, 10),
        Partial(segment(" Ice cream four you"), 10, 10),
        Final(segment(" Ice cream for you."), 16_000),
        Partial(segment(" And me"), 4, 4),
        Final(segment(" And me."), 16_000),
        TurnEnded(16_000),
    ]
    messages = started(Realtime).encode(events, 0)
    assert [message["delta"] for message in messages if "delta" in message] == [
        "Ice cream",
        " for you.",
        " And",
        " me.",
    ]
    assert messages[-1]["transcript"] == "Ice cream for you. And me."


@pytest.mark.parametrize(
    ("order", "pause_s", "transcripts"),
    [
        ("commit", 0, ["Go now."]),
        ("commit", 2, ["Go now.", ""]),
        ("clear", 0, []),
        ("clear", 2, ["Go now."]),
    ],
)
def test_an_order_takes_only_the_turn_that_it_ends(order, pause_s, transcripts):
    encoder, segment = started(Realtime), Segment(0, 16_000, " Go now.", "en")
    encoder.received_samples = 16_000 * (1 + pause_s)
    encoder.receive(json.dumps({"type": f"input_audio_buffer.{order}"}))
    flushed = Flushed(16_000 * (1 + pause_s))
    events = [TurnStarted(0), Partial(segment, 3, 3), Final(segment, 16_000), TurnEnded(16_000), flushed]
    messages = [message for event in events for message in encoder.encode([event], 0)]
    assert "".join(message.get("delta", "") for message in messages) == "".join(transcripts)
    assert [message["transcript"] for message in messages if "transcript" in message] == transcripts
