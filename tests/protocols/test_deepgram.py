"""Deepgram's live API, with its SDK."""

import hashlib
import json
import socket

import httpx
import pytest
from deepgram import DeepgramClient, DeepgramClientEnvironment
from deepgram.errors import BadRequestError
from deepgram.listen.v1 import types
from deepgram.types import ListenV1Response
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.client.media import encode
from tests.protocols.adapters import (
    KEY,
    SENTENCE,
    THANKS,
    break_the_model,
    pcm,
    pieces,
    port_of,
    real_speech,
    run_example,
    says,
    started,
    two_turns,
)
from tests.servers import http_url, thread_server
from tests.support import sample, silence
from whisper_live.protocols.base import ConnectionInfo
from whisper_live.protocols.deepgram import Deepgram
from whisper_live.protocols.deepgram_query import LiveQuery
from whisper_live.protocols.fields import MIN_PAUSE_MS
from whisper_live.recognition.requests import Word
from whisper_live.session.events import Final, Partial, Segment, TurnEnded, TurnStarted

PCM = {"encoding": "linear16", "sample_rate": 16_000}
QUERY = "/v1/listen?encoding=linear16&sample_rate=16000"


def sdk(url, key=KEY):
    hosts = DeepgramClientEnvironment(base=http_url(url), production=url, agent=url, agent_rest=http_url(url))
    return DeepgramClient(api_key=key, environment=hosts).listen.v1


def listen(url, key=KEY, **query):
    return sdk(url, key).connect(model="nova-3", **query)


def valid(message):
    fields = json.loads(message) if isinstance(message, str) else message.model_dump(exclude_unset=True)
    return getattr(types, f"ListenV1{fields['type']}").model_validate(fields, strict=True)


def heard(url, data, **query):
    with listen(url, **query) as connection:
        for piece in pieces(data):
            connection.send_media(piece)
        connection.send_keep_alive()
        connection.send_close_stream()
        return [valid(message) for message in connection]


def text(*messages):
    return " ".join(
        m.channel.alternatives[0].transcript for m in messages if m.type == "Results" and m.is_final
    ).strip()


def test_the_example(server_url, tmp_path, capsys, monkeypatch):
    assert says(run_example("Deepgram", tmp_path, capsys, monkeypatch, port_of(server_url)), SENTENCE.text)


def test_turns_as_livekit_asks_for_them(server_url):
    data = pcm(two_turns())
    wishes = {
        "language": "en-US",
        "endpointing": 25,
        "vad_events": "true",
        "utterance_end_ms": 1000,
        "punctuate": "true",
    }
    *messages, summary = heard(server_url, data, **PCM, **wishes)
    assert [m.type for m in messages] == ["SpeechStarted", "Results", "UtteranceEnd"] * 2
    for (began, result, ended), spoken in (messages[:3], SENTENCE), (messages[3:], THANKS):
        best = result.channel.alternatives[0]
        assert (result.is_final, result.speech_final, result.from_finalize) == (True, True, False)
        assert says(best.transcript, spoken.text)
        assert 0 < best.confidence <= 1
        assert " ".join(word.punctuated_word for word in best.words) == best.transcript
        assert best.words[-1].word == best.words[-1].punctuated_word.lower().rstrip(".!")
        assert began.timestamp <= best.words[0].start < best.words[-1].end <= ended.last_word_end
        assert result.start + result.duration == pytest.approx(ended.last_word_end, abs=0.002)
        assert result.metadata.request_id == summary.request_id
    assert summary.duration == pytest.approx(len(data) / 32_000, abs=0.001)
    assert summary.sha256 == hashlib.sha256(data).hexdigest()


def test_interims_and_finalize_as_pipecat_uses_them(server_url):
    with listen(server_url, **PCM, interim_results="true") as connection:
        for spoken in SENTENCE, THANKS, None:
            messages = []
            if spoken is SENTENCE:  # Too little speech for a word to be committed.
                connection.send_media(pcm(spoken.audio[:24_000]))
                messages.append(valid(connection.recv()))
            if spoken:
                connection.send_media(pcm(spoken.audio[24_000 * len(messages) :]))
            connection.send_finalize()
            while not messages or not messages[-1].from_finalize:
                messages.append(valid(connection.recv()))
            assert messages[-1].is_final
            assert says(text(*messages), spoken.text) if spoken else text(*messages) == ""
            if spoken is SENTENCE:
                assert not messages[0].is_final
                assert messages[0].channel.alternatives[0].words


def test_real_speech_in_a_browsers_container(server_url):
    audio, is_right = real_speech()
    messages = heard(server_url, encode(audio, "webm", "libopus"), language="multi")
    assert is_right(text(*messages))
    assert messages[0].channel.alternatives[0].languages == ["en"]


def test_the_query():
    items = [("endpointing", "25"), ("keyterm", "Oslo"), ("keyterm", "Tromsø"), ("keywords", "Bodø:1.5")]
    options = LiveQuery.read(items).setup(ConnectionInfo()).options
    assert (options.vad.pause_ms, options.hotwords, options.languages) == (
        MIN_PAUSE_MS,
        'Oslo, Tromsø, "Bodø":1.5',
        ("en",),
    )


@pytest.mark.parametrize(
    ("query", "default_languages", "expected"),
    [
        ({}, (), (("en",), False, False)),
        ({}, ("de",), ((), False, False)),  # The server gives the session its own.
        ({"language": "fr"}, ("de",), (("fr",), False, False)),
        ({"language": "multi"}, ("de",), ((), True, True)),
        ({"detect_language": "true", "language": "en"}, (), ((), True, False)),
        ({"detect_language": "fr"}, ("de",), (("fr",), True, False)),
    ],
)
def test_which_language_applies(query, default_languages, expected):
    options = LiveQuery.read(query.items()).setup(ConnectionInfo(default_languages=default_languages)).options
    assert (options.languages, options.detect_language, options.language_per_turn) == expected


def test_what_plug_ins_send_by_default_goes_on_working_with_a_warning(server_url):
    switches = dict.fromkeys(["numerals", "dictation", "detect_entities", "mip_opt_out", "punctuate"], "false")
    unasked = {"additional_query_parameters": {"filler_words": "true", "no_delay": "true"}}
    *results, summary = heard(server_url, pcm(THANKS.audio), **PCM, **switches, request_options=unasked)
    assert text(*results) == "thank you"
    [warning] = results[0].metadata.warnings
    assert ("filler_words" in warning["message"], summary.warnings) == (True, [warning])


def test_committed_words_are_final_at_once_and_only_once():
    words = [Word(text, 1600 * at, 1600 * (at + 1), 1.0) for at, text in enumerate([" We", " go", " home", " now."])]
    events = [
        Partial(Segment(0, 4800, " We go hum", "en", tuple(words[:2])), 6, 6),
        Partial(Segment(0, 6400, " We go home no", "en", tuple(words[:3])), 11, 6),
        Final(Segment(0, 6400, " We go home now.", "en", tuple(words)), 6400),
    ]
    results = [valid(json.dumps(message)) for message in started(Deepgram).encode(events * 2, 0)]
    assert [(r.is_final, r.start, r.duration, r.channel.alternatives[0].transcript) for r in results] == [
        (True, 0, 0.2, "We go"),
        (False, 0.2, 0.1, "hum"),
        (False, 0.2, 0.2, "home no"),
        (True, 0.2, 0.2, "home now."),
    ] * 2
    assert [(word.word, word.start) for word in results[-1].channel.alternatives[0].words] == [
        ("home", 0.2),
        ("now", 0.3),
    ]


@pytest.mark.parametrize(("endpointing", "flags"), [("true", [False, True]), ("false", [False])])
def test_a_turn_that_ends_after_its_last_final(endpointing, flags):
    encoder = started(Deepgram, {"endpointing": endpointing})
    messages = encoder.encode([TurnStarted(0), Final(Segment(0, 9000, " Go.", "en"), 9000)], 0)
    messages += encoder.encode([TurnEnded(9000)], 0)
    assert [valid(json.dumps(message)).speech_final for message in messages] == flags


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("encoding=speex", "encoding"),
        ("encoding=linear16", "sample_rate"),
        ("channels=0", "channels"),
        ("language=xx", "language"),
        ("keywords=Oslo:-10", "keywords"),
        ("search=Oslo", "search"),
        ("numerals=true", "numerals"),
        ("dictation=true", "dictation"),
        ("summarize=v2", "summarize"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(server_url, query, field):
    with pytest.raises(InvalidStatus) as refusal:
        connect(f"{server_url}/v1/listen?{query}")
    response = refusal.value.response
    assert response.status_code == 400
    assert response.headers["dg-error"] == json.loads(response.body)["err_msg"]
    assert response.headers["dg-error"].startswith(field)


def test_bad_messages(server_url):
    with connect(f"{server_url}/v1/listen") as connection:
        connection.send("hello")
        connection.send(json.dumps({"type": "Configure", "keyterms": ["Oslo"]}))
        connection.send(bytes(64_000))
        connection.send(b"")
        messages = []
        with pytest.raises(ConnectionClosed, match="1008"):
            messages.extend(map(valid, connection))
    assert [message.type for message in messages] == ["Error", "ConfigureFailure", "Error"]
    assert "cannot be decoded" in messages[-1].description


def test_a_failure_of_the_model(server_url, monkeypatch):
    break_the_model(monkeypatch)
    with listen(server_url, **PCM) as connection:
        connection.send_media(pcm(two_turns()))
        assert valid(connection.recv()).description == "the model broke"
        with pytest.raises(ConnectionClosed, match="1011"):
            connection.recv()


def prerecorded(url, data, **query):
    reply = sdk(url).media.transcribe_file(request=data, model="nova-3", **query)
    return ListenV1Response.model_validate(reply.model_dump(exclude_unset=True))


def test_a_prerecorded_file_with_utterances_and_paragraphs(server_url):
    story = sample("story")
    data = story.path.read_bytes()
    reply = prerecorded(
        server_url, iter(pieces(data)), utterances=True, utt_split=0.5, paragraphs=True, detect_language=True
    )
    assert (reply.metadata.sha256, reply.metadata.channels) == (hashlib.sha256(data).hexdigest(), 1)
    assert reply.metadata.duration == pytest.approx(len(story.audio) / 16_000, abs=0.01)
    [channel] = reply.results.channels
    [best] = channel.alternatives
    assert (channel.detected_language, says(best.transcript, story.text)) == ("en", True)
    [paragraph] = best.paragraphs.paragraphs
    assert [sentence.text for sentence in paragraph.sentences] == [u.transcript for u in reply.results.utterances]
    assert (len(paragraph.sentences), paragraph.num_words) == (3, len(best.words))
    assert best.paragraphs.transcript == best.transcript


def test_prerecorded_raw_audio_and_silence_as_livekit_sends_it(server_url):
    raw = httpx.post(
        http_url(server_url, QUERY + "&profanity_filter=true"), content=pcm(THANKS.audio), timeout=60
    ).json()
    assert says(raw["results"]["channels"][0]["alternatives"][0]["transcript"], THANKS.text)
    assert "profanity_filter" in raw["metadata"]["warnings"][0]["message"]
    quiet = httpx.post(http_url(server_url, QUERY), content=encode(silence(1), "wav", "pcm_s16le"), timeout=60).json()
    assert quiet["results"] == {"channels": [{"alternatives": [{"transcript": "", "confidence": 0, "words": []}]}]}
    assert quiet["metadata"]["duration"] == pytest.approx(1, abs=0.01)


def test_a_prerecorded_request_never_makes_the_server_contact_a_host(server_url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/a.wav"
        with pytest.raises(BadRequestError, match="fetches no URL"):
            sdk(server_url).media.transcribe_url(url=address)
        with pytest.raises(BadRequestError, match="callback"):
            prerecorded(server_url, THANKS.path.read_bytes(), callback=address)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_key_admission_and_the_time_limit():
    with thread_server(api_key=KEY, max_clients=1, max_connection_time=3) as url:
        with pytest.raises(InvalidStatus, match="401"), listen(url, key="wrong"):
            pass
        with connect(url + QUERY, subprotocols=["token", KEY]) as connection:
            connection.send(pcm(SENTENCE.audio))
            with pytest.raises(InvalidStatus, match="503"), listen(url):
                pass
            assert says(text(*map(valid, connection)), SENTENCE.text)
            assert "max_connection_time" in connection.close_reason
