"""Speaker labels on every route, with whisper-tiny and the real speaker models."""

import base64
import json
from pathlib import Path

import httpx
import numpy as np
import pytest
import soundfile
from openai import OpenAI
from openai.types.audio import TranscriptionDiarized
from openai.types.realtime import ConversationItemInputAudioTranscriptionSegment as Segment
from websockets.exceptions import InvalidStatus

import whisper_live
from tests.enrich.test_routes import deepgram, exchange, post, realtime, wav
from tests.protocols.adapters import SENTENCE, says
from tests.servers import http_url, talk, thread_server
from tests.support import sample, silence
from whisper_live.client import Final, Options, Progress, Transcriber, transcriber
from whisper_live.enrich.speakers import labeller

# Spoken by Piper's en_US-john-medium voice (public domain).
JOHN = soundfile.read(Path(__file__).with_name("second_voice.flac"), dtype="float32")[0]
JOHN_TEXT = "I would rather take the early train to the city tomorrow morning."
LINDA = SENTENCE.audio
OTHER_LINDA = sample("story").audio[:40_000]
# John answers without a pause, and Linda comes back at a tenth of her level.
DIALOGUE = np.concatenate([LINDA, JOHN, silence(1), OTHER_LINDA / 10])


@pytest.fixture(scope="module")
def url(speaker_model):
    with pytest.MonkeyPatch.context() as patch, thread_server(speaker_model=speaker_model) as url:
        patch.setattr(labeller, "MAX_WAIT_S", 60)  # No result here may depend on the machine's speed.
        yield url


def encoded(audio):
    return base64.b64encode(wav(audio)).decode()


def turns(segments, key="text"):
    """Each run of one speaker, with its text."""
    found = []
    for segment in segments:
        if not found or found[-1][0] != segment["speaker"]:
            found.append([segment["speaker"], ""])
        found[-1][1] += " " + segment[key]
    return found


def assert_dialogue(found, linda, john):
    assert [speaker for speaker, _ in found] == [linda, john, linda]
    assert says(found[0][1], SENTENCE.text)
    assert says(found[1][1], JOHN_TEXT)


async def test_live_words_get_their_speaker_and_keep_it_over_a_resume(url, caplog):
    caplog.set_level("DEBUG", "whisper_live")
    heard = await talk(url, DIALOGUE, enable_diarization=True, word_timestamps=True, progress=True)
    assert_dialogue(turns(heard.finals), "SPEAKER_00", "SPEAKER_01")
    assert all(word["speaker"] == final["speaker"] for final in heard.finals for word in final["words"])
    sent = [segment for message in heard.messages for segment in message.get("segments", ())]
    assert all(segment in heard.finals if segment["completed"] else "speaker" not in segment for segment in sent)

    state = next(message["speaker_state"] for message in reversed(heard.messages) if "speaker_state" in message)
    resumed = await talk(url, JOHN[24_000:], speakers=True, speaker_state=state, time_offset=60)
    assert {final["speaker"] for final in resumed.finals} == {"SPEAKER_01"}
    assert "words" not in resumed.finals[0]
    assert state[20:60] not in caplog.text


async def test_known_speakers_get_their_names_and_the_limit_holds(url):
    known = [
        {"name": "Linda <b>", "audio_base64": encoded(OTHER_LINDA)},
        {"name": "Nobody", "audio_base64": encoded(silence(2))},
    ]
    audio = np.concatenate([JOHN, silence(1), LINDA])
    heard = await talk(url, audio, known_speakers=known)
    assert [speaker for speaker, _ in turns(heard.finals)] == ["SPEAKER_00", "Linda <b>"]
    assert ["'Nobody' holds no speech" in warning for warning in heard.statuses("WARNING")] == [True]
    assert len(turns((await talk(url, audio, speakers=True, max_speakers=1)).finals)) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"known_speakers": [{"name": "A", "audio_base64": "!"}]}, "known_speakers.audio_base64"),
        ({"known_speakers": [{"name": "A", "audio_base64": "bm90IGF1ZGlv"}]}, "recording of 'A'"),
        ({"known_speakers": [{"name": "A", "audio_base64": encoded(LINDA[:800])}]}, "shorter than 1 s"),
        ({"known_speakers": [{"name": "SPEAKER_00", "audio_base64": encoded(LINDA)}]}, "known_speakers.name"),
        ({"speakers": True, "speaker_state": "1:AAAA"}, "speaker_state"),
        ({"speakers": True, "max_speakers": 0}, "max_speakers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_options_are_named(url, options, cause):
    assert cause in (await talk(url, silence(0.1), **options)).statuses("ERROR")[0]


async def test_deepgram(url):
    results = [each for each in await deepgram(url, DIALOGUE, {"diarize": "true"}) if each.get("is_final")]
    words = [word for result in results for word in result["channel"]["alternatives"][0]["words"]]
    assert_dialogue(turns(words, "word"), 0, 1)

    query = {"diarize_model": "latest", "utterances": "true", "paragraphs": "true"}
    results = (await post(url, "/v1/listen", params=query, content=wav(DIALOGUE)))["results"]
    assert_dialogue(turns(results["utterances"], "transcript"), 0, 1)
    paragraphs = results["channels"][0]["alternatives"][0]["paragraphs"]["paragraphs"]
    assert [paragraph["speaker"] for paragraph in paragraphs] == [0, 1, 0]


async def test_realtime(url):
    events = await realtime(url, DIALOGUE, {"model": "gpt-4o-transcribe-diarize"})
    segments = [Segment.model_validate(event).to_dict() for event in events if event["type"].endswith(".segment")]
    assert_dialogue(turns(segments), "A", "B")
    assert "".join(event.get("delta", "") for event in events) == events[-1]["transcript"]


@pytest.mark.parametrize(
    "path",
    [
        "/vosk?speakers",
        "/vosk?translate_to",
        "/v2/listen?diarize",
        "/v2/listen?translate_to",
        "/v1/realtime?translate_to",
    ],
)
async def test_a_protocol_refuses_what_it_has_no_place_for(url, path):
    name = path.partition("?")[2]
    with pytest.raises(InvalidStatus) as refusal:
        await exchange(f"{url}{path}={'de' if name == 'translate_to' else 'true'}")
    assert f"{name}: " in refusal.value.response.body.decode()


def test_openai(url):
    request = {"file": ("a.wav", wav(DIALOGUE)), "model": "gpt-4o-transcribe-diarize", "language": "en"}
    request |= {"response_format": "diarized_json", "chunking_strategy": "auto"}
    with OpenAI(base_url=http_url(url, "/v1"), api_key="none") as client:
        known = {
            "known_speaker_names": ["Doe, John"],
            "known_speaker_references": [f"data:audio/wav;base64,{encoded(JOHN)}"],
        }
        reply = client.audio.transcriptions.with_raw_response.create(**request, **known).http_response.json()
        events = [event.to_dict() for event in client.audio.transcriptions.create(**request, stream=True)]
    assert_dialogue(turns(TranscriptionDiarized.model_validate(reply).to_dict()["segments"]), "A", "Doe, John")
    assert_dialogue(turns(event for event in events if event["type"] == "transcript.text.segment"), "A", "B")


def test_whisperlives_form_and_the_refusals(url):
    def upload(**data):
        files = [("file", wav(JOHN)), ("known_speaker_references", wav(JOHN[:40_000]))]
        return httpx.post(http_url(url, "/v1/audio/transcriptions"), files=files, data=data, timeout=120)

    assert "<v John>" in upload(known_speaker_names="John", response_format="vtt", language="en").text
    assert upload(known_speaker_names="John").json()["error"]["param"] == "response_format"
    assert upload(response_format="verbose_json").json()["error"]["param"] == "known_speaker_references"
    assert "translate_to" in httpx.post(http_url(url, "/v1/listen?translate_to=de"), content=b"x").json()["err_msg"]


def test_our_client_sends_a_file_that_is_longer_than_its_buffer(url, monkeypatch):
    monkeypatch.setattr(transcriber, "MAX_BUFFERED_SECONDS", 3)
    audio = np.concatenate([silence(5), JOHN, silence(1), LINDA])
    with Transcriber(url, Options(language="en", live=False, known_speakers={"Linda": SENTENCE.path})) as client:
        events = list(client.stream(np.array_split(audio, 13)))
    assert [event.segment.speaker for event in events if isinstance(event, Final)] == ["SPEAKER_00", "Linda"]
    assert any(event.transcribed_until for event in events if isinstance(event, Progress))


def test_without_a_model_there_is_a_warning_and_the_text(tmp_path):
    (tmp_path / "model.onnx").write_text("not a model")
    with pytest.warns(UserWarning, match="Speakers are not labelled: model.onnx is not an ONNX model"):
        transcript = whisper_live.transcribe(
            LINDA, "tiny", language="en", speakers=True, speaker_model=tmp_path / "model.onnx"
        )
    assert says(transcript.text, SENTENCE.text)
    assert "speaker" not in json.loads(transcript.render("json"))["segments"][0]
