"""OpenAI's audio API, with its SDK."""

import io
import json
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import openai
import pytest
import soundfile
from openai.types import Model
from openai.types.audio import Transcription, TranscriptionStreamEvent, TranscriptionVerbose, TranslationVerbose
from pydantic import TypeAdapter

from tests.audio.recordings import piped
from tests.client.media import encode
from tests.protocols.adapters import (
    KEY,
    SENTENCE,
    THANKS,
    break_the_model,
    port_of,
    real_speech,
    run_example,
    says,
    two_turns,
)
from tests.server.faults import FaultyBackend
from tests.servers import free_port, http_url, metric, talk, thread_server, until
from tests.support import recordings, sample, silence
from whisper_live.protocols.base import ConnectionInfo
from whisper_live.protocols.openai import parse_form
from whisper_live.server.settings import ServerSettings
from whisper_live.server.transports import uploads

PATH = "/v1/audio/transcriptions"
FORM_END = b"\r\n--boundary--\r\n"


def sdk(url, key=KEY):
    return openai.OpenAI(base_url=http_url(url, "/v1"), api_key=key, max_retries=0)


def flac(audio):
    soundfile.write(file := io.BytesIO(), audio, 16_000, format="FLAC")
    return "speech.flac", file.getvalue()


def transcribe(url, file, **fields):
    """The raw reply, since the SDK does not validate what it parses."""
    fields = {"model": "whisper-1", "language": "en"} | fields
    return sdk(url).audio.transcriptions.with_raw_response.create(file=file, **fields)


def post(url, file=None, **fields):
    return httpx.post(http_url(url, PATH), files={"file": file or flac(SENTENCE.audio)}, data=fields, timeout=120)


def complaint(reply, status):
    assert reply.status_code == status
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def test_the_example(server_url, tmp_path, capsys, monkeypatch):
    assert says(run_example("OpenAI uploads", tmp_path, capsys, monkeypatch, port_of(server_url)), SENTENCE.text)


def test_real_speech_in_a_compressed_file(server_url):
    audio, is_right = real_speech()
    before = metric(server_url, "rest_requests_total", endpoint="transcriptions", status="200")
    reply = transcribe(server_url, ("speech.m4a", encode(audio, "ipod", "aac")), language=openai.omit)
    result = Transcription.model_validate_json(reply.text, strict=True)
    assert is_right(result.text)
    assert [language.code for language in result.languages] == ["en"]
    assert "x-warning" not in reply.headers
    assert metric(server_url, "rest_requests_total", endpoint="transcriptions", status="200") == before + 1


def test_segment_and_word_times(server_url):
    audio = two_turns()
    reply = transcribe(
        server_url, flac(audio), response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    result = TranscriptionVerbose.model_validate_json(reply.text, strict=True)
    first, second = result.segments
    assert (result.language, result.duration) == ("english", pytest.approx(len(audio) / 16_000, abs=0.01))
    assert says(first.text, SENTENCE.text)
    assert 0.3 < first.start < first.end < second.start - 1 < second.end < result.duration
    assert " ".join(word.word for word in result.words) == result.text
    times = [time for word in result.words for time in (word.start, word.end)]
    assert [first.start, *times, second.end] == sorted([first.start, *times, second.end])


@pytest.mark.parametrize(("form", "start"), [("text", ""), ("srt", "1\n00:00:00,"), ("vtt", "WEBVTT\n\n00:00:00.")])
def test_formats_that_are_text(server_url, form, start):
    text = transcribe(server_url, flac(SENTENCE.audio), response_format=form).parse()
    assert text.startswith(start)
    assert says(text.rpartition("-->")[2].partition("\n")[2] if start else text, SENTENCE.text)


def test_events(server_url):
    stream = transcribe(server_url, flac(two_turns()), stream=True).parse()
    *deltas, done = [TypeAdapter(TranscriptionStreamEvent).validate_python(event.to_dict()) for event in stream]
    assert [event.type for event in deltas] == ["transcript.text.delta"] * 2
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text
    assert says(done.text, SENTENCE.text + " Thank you.")


def test_a_stream_warns_that_it_holds_no_subtitles(server_url):
    events = post(server_url, response_format="srt", stream="true").text
    assert '"warnings": ["response_format srt has no effect with stream' in events


def test_translation(server_url):
    french = recordings("languages/fleurs-fr")[0]
    translations = sdk(server_url).audio.translations.with_raw_response
    reply = translations.create(file=french.path, model="whisper-1", response_format="verbose_json")
    result = TranslationVerbose.model_validate_json(reply.text, strict=True)
    assert result.language == "english"
    assert {"the", "of", "is", "to", "and"} & set(result.text.lower().split())


def test_silence_has_no_text(server_url):
    result = post(server_url, flac(silence(2)), response_format="verbose_json").json()
    assert (result["text"], result["segments"], result["duration"]) == ("", [], 2)


def test_a_truncated_file_is_transcribed_with_a_warning(server_url):
    name, content = flac(two_turns())
    reply = post(server_url, (name, content[: -len(content) // 8]), language="en")
    assert "truncated" in reply.headers["x-warning"]
    assert "train" in reply.json()["text"]


def test_a_stand_in_for_the_model_is_named(server_url):
    reply = post(server_url, flac(silence(1)), model="large-v3")
    [warning] = reply.json()["warnings"]
    assert (reply.headers["x-model"], reply.headers["x-warning"]) == ("tiny", warning)
    assert "tiny, not 'large-v3'" in warning


def test_a_second_audio_track_is_mentioned_and_can_be_chosen(server_url):
    file = "film.mkv", piped([THANKS.audio, SENTENCE.audio], "matroska", "flac", 16_000)
    first, second = post(server_url, file, language="en").json(), post(server_url, file, audio_track=2).json()
    assert (says(first["text"], THANKS.text), "audio_track" in first["warnings"][0]) == (True, True)
    assert (says(second["text"], SENTENCE.text), "warnings" in second) == (True, False)


def test_models(server_url):
    models = sdk(server_url).models
    assert [Model.model_validate(model.to_dict()).id for model in models.list()] == ["tiny", "whisper-1"]
    assert models.retrieve("tiny").id == "tiny"
    with pytest.raises(openai.NotFoundError, match="no model"):
        models.retrieve("gpt-5")


def test_lists_as_whisperlives_users_send_them():
    upload = parse_form([("timestamp_granularities", "word,segment"), ("hotwords", "Oslo"), ("keywords[]", "Bergen")])
    options = upload.setup(ConnectionInfo(), translate=False).options
    assert (options.word_times, options.hotwords, options.live) == (True, "Oslo, Bergen", False)


def test_a_thousand_keywords_fit_in_a_form_and_megabytes_of_text_do_not(server_url):
    assert post(server_url, flac(silence(1)), **{"keywords[]": [f"term number {n}" for n in range(1000)]}).is_success
    assert "text is larger" in complaint(post(server_url, note=["x" * 2**21] * 20), 413)["message"]


@pytest.mark.parametrize(
    ("field", "value"),
    [("language", "klingon"), ("response_format", "yaml"), ("temperature", "hot"), ("prompt", "x" * 16_001)],
    ids=lambda value: value[:16],
)
def test_a_bad_field_is_named(server_url, field, value):
    assert complaint(post(server_url, **{field: value}), 400)["param"] == field


def test_a_failure_of_the_model(server_url, monkeypatch):
    break_the_model(monkeypatch)
    error = complaint(post(server_url), 500)
    assert (error["type"], error["message"]) == ("server_error", "the model broke")


def test_a_model_that_cannot_translate_says_so(monkeypatch):
    FaultyBackend(monkeypatch)
    with thread_server() as url, pytest.raises(openai.BadRequestError, match="tiny cannot translate"):
        sdk(url).audio.translations.create(file=SENTENCE.path, model="whisper-1")


def test_requests_that_hold_no_audio(server_url):
    url = http_url(server_url, PATH)
    assert "empty" in complaint(post(server_url, ("a.wav", b"")), 400)["message"]
    assert "no audio" in complaint(post(server_url, ("a.wav", b"words" * 99), stream="true"), 400)["message"]
    assert "multipart" in complaint(httpx.post(url, json={"file": "a.wav"}), 400)["message"]
    assert complaint(httpx.post(url, files={"file": (None, "a.wav")}), 400)["param"] == "file"
    broken = httpx.post(url, content=b"nonsense", headers={"content-type": "multipart/form-data; boundary=b"})
    assert "form" in complaint(broken, 400)["message"]
    assert "GET" in complaint(httpx.get(url), 405)["message"]
    assert "/v1/audio/speech" in complaint(httpx.post(http_url(server_url, "/v1/audio/speech")), 404)["message"]


def test_a_playlist_opens_no_file_and_no_url(server_url, tmp_path, monkeypatch):
    (tmp_path / "own.flac").write_bytes(flac(SENTENCE.audio)[1])
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n"
        for name, playlist in [
            ("a.m3u8", hls.format(f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts")),
            ("a.m3u8", hls.format(tmp_path / "own.flac")),
            ("a.ffconcat", "ffconcat version 1.0\nfile own.flac\n"),
        ]:
            complaint(post(server_url, (name, playlist.encode())), 400)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_limits_admit_three_hours_of_uncompressed_stereo():
    assert ServerSettings().max_upload_hours > 3
    assert uploads.MAX_UPLOAD_BYTES > 3 * 3600 * 48_000 * 2 * 2


def test_the_limit_on_size(server_url, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 2**12)
    request = httpx.Request("POST", http_url(server_url, PATH), files={"file": flac(SENTENCE.audio)})
    kind = {"content-type": request.headers["content-type"]}
    for body in request.read(), iter([request.read()]):  # with a stated length, and without
        assert "larger than" in complaint(httpx.post(request.url, content=body, headers=kind), 413)["message"]


def test_the_limit_on_duration():
    with thread_server(max_upload_hours=9 / 3600) as url:
        assert post(url, flac(silence(8))).status_code == 200
        assert "--max_upload_hours" in complaint(post(url, flac(silence(10))), 413)["message"]
        unstated = "a.mp3", encode(silence(20), "mp3", "mp3", rate=16_000, layout="mono")
        assert "longer than" in complaint(post(url, unstated), 413)["message"]
        with pytest.raises(openai.APIError, match="longer than"):
            list(transcribe(url, unstated, stream=True).parse())


def begin_upload(url, file, whole=True, **fields):
    request = httpx.Request(
        "POST",
        http_url(url, PATH),
        files={"file": file},
        data=fields,
        headers={"content-type": "multipart/form-data; boundary=boundary"},
    )
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    connection = socket.create_connection(("127.0.0.1", port_of(url)))
    connection.sendall(f"POST {PATH} HTTP/1.1\r\n{head}\r\n".encode() + request.read()[: None if whole else -99])
    return connection


@pytest.mark.parametrize(("drain_s", "status"), [(60, 200), (0, 503)])
def test_an_upload_that_is_arriving_holds_the_last_place_and_is_answered_at_shutdown(monkeypatch, drain_s, status):
    def status_of(connection):
        return int(connection.makefile().readline().split()[1])

    FaultyBackend(monkeypatch)
    server = ExitStack()
    url = server.enter_context(thread_server(max_clients=1, drain_s=drain_s))
    padded = "a.wav", encode(np.append(THANKS.audio, silence(1)), "wav", "pcm_s16le")
    with server, ThreadPoolExecutor(1) as thread, begin_upload(url, padded, whole=False) as first:
        until(lambda: metric(url, "connections_active") == 1)
        with begin_upload(url, padded, whole=False) as second:
            assert status_of(second) == 503  # Though its body has not arrived.
        stopping = thread.submit(server.pop_all().close)
        if drain_s:
            until(lambda: httpx.get(http_url(url, "/ready")).status_code == 503)
            first.sendall(bytes(99 - len(FORM_END)) + FORM_END)
        assert status_of(first) == status
        stopping.result()


def test_a_stalled_upload_is_ended(server_url, monkeypatch):
    monkeypatch.setattr(uploads, "BODY_WAIT_S", 0.1)
    with begin_upload(server_url, flac(SENTENCE.audio), whole=False) as connection:
        assert connection.makefile().read().startswith("HTTP/1.1 408")


@pytest.mark.parametrize("stream", ["true", "false"])
async def test_an_upload_gives_way_to_live_speech_and_stops_when_its_caller_leaves(server_url, stream):
    def count(name, **labels):
        return metric(server_url, name, **labels)

    audio = np.tile(sample("unbroken").audio, 20)
    heard_s, left = count("audio_processed_seconds_total"), count("rest_requests_total", status="499")
    with begin_upload(server_url, flac(audio), stream=stream, language="en"):
        until(lambda: count("audio_processed_seconds_total") > heard_s)
        assert says((await talk(server_url, THANKS.audio)).text, THANKS.text)
    until(lambda: count("rest_requests_total", status="499") > left)
    until(lambda: count("connections_active") == 0)
    assert count("audio_processed_seconds_total") - heard_s < len(audio) / 16_000 * 0.8


def test_memory_does_not_grow_with_an_upload(server_url, tmp_path):
    seconds = 1200  # Well beyond what is decoded ahead.
    soundfile.write(path := tmp_path / "long.wav", silence(seconds), 16_000, subtype="FLOAT")
    tracemalloc.start()
    try:
        with path.open("rb") as file:
            assert post(server_url, file).json()["usage"]["seconds"] == seconds
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < path.stat().st_size * 0.75


def test_the_second_port_origins_key_rate_and_admission():
    port, origin = free_port(), "https://notes.example"
    with thread_server(rest_port=port, cors_origins=(origin,), api_key=KEY, rate_limit_rpm=2, max_clients=1) as url:
        second = f"ws://127.0.0.1:{port}"
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        allowed = httpx.options(
            http_url(second, PATH), headers=asking | {"Access-Control-Request-Headers": "authorization"}
        )
        assert allowed.headers["access-control-allow-origin"] == origin
        assert httpx.options(http_url(second, PATH), headers=asking | {"Origin": "https://other.example"}).is_error
        with pytest.raises(openai.AuthenticationError):
            sdk(second, "wrong").models.list()

        reply = transcribe(second, flac(SENTENCE.audio), extra_headers={"Origin": origin})
        assert says(json.loads(reply.text)["text"], SENTENCE.text)
        assert reply.headers["access-control-allow-origin"] == origin

        with sdk(url).realtime.connect(extra_query={"intent": "transcription"}) as live:
            live.session.update(session={"type": "transcription"})
            assert [live.recv().type for _ in range(2)] == ["session.created", "session.updated"]
            with pytest.raises(openai.InternalServerError, match="limit of 1 clients") as refusal:
                transcribe(second, flac(SENTENCE.audio))
            assert (refusal.value.status_code, refusal.value.response.headers["retry-after"]) == (503, "5")
        with pytest.raises(openai.RateLimitError):
            sdk(second).models.list()
