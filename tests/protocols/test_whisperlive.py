"""WhisperLive's protocol over real sockets, with whisper-tiny."""

import asyncio
import json
from itertools import pairwise

import numpy as np
import pytest
import websockets

from tests.servers import Talk, hello, send_audio, talk
from tests.support import sample, silence, wer, words
from whisper_live.server.hosting.listen import MAX_FRAME_BYTES

STORY = sample("story")
SENTENCE = sample("sentence")


def check_client_rules(messages, uid, last_segments=10):
    """What WhisperLive's clients depend on, in every conversation."""
    assert (messages[0]["message"], messages[0]["backend"]) == ("SERVER_READY", "faster_whisper")
    assert {message["uid"] for message in messages} == {uid}
    completed, partial = {}, None
    for message in (message for message in messages if "segments" in message):
        segments = message["segments"]
        assert segments
        assert not {"language", "status"} & message.keys()
        assert all(segment["completed"] for segment in segments[:-1])
        assert sum(segment["completed"] for segment in segments) <= last_segments
        for segment in segments:
            assert segment["start"] == f"{float(segment['start']):.3f}"
            assert float(segment["start"]) < float(segment["end"])
            assert segment["text"].startswith(" ")
            if not segment["completed"]:
                assert partial is None or partial["start"] == segment["start"]
                assert partial is None or segment["text"].startswith(partial["text"][: partial["committed"]])
                assert 0 <= segment["committed"] <= segment["settled"] <= len(segment["text"])
                partial = segment
            elif segment["start"] in completed:
                assert segment == completed[segment["start"]]
            else:
                assert (partial["start"], partial["text"]) == (segment["start"], segment["text"])
                completed[segment["start"]], partial = segment, None
    assert all(float(first["end"]) <= float(second["start"]) for first, second in pairwise(completed.values()))
    assert partial is None


async def test_live_speech_gives_turns_with_timed_words(server_url):
    heard = await talk(server_url, STORY.audio, speed=2, word_timestamps=True)
    check_client_rules(heard.messages, "test")
    assert wer(STORY.text, heard.text) < 0.1
    assert len(heard.finals) == sum(message.get("end_of_turn", False) for message in heard.messages) == 3
    assert (heard.close_code, bool(heard.close_reason)) == (1000, True)
    for segment in heard.finals:
        assert "".join(word["word"] for word in segment["words"]) == segment["text"]
        edges = [
            segment["start"],
            *(word[edge] for word in segment["words"] for edge in ("start", "end")),
            segment["end"],
        ]
        assert list(map(float, edges)) == sorted(map(float, edges))
        assert all(0 <= word["probability"] <= 1 for word in segment["words"])


async def test_text_comes_while_the_speaker_is_still_talking(server_url):
    async with websockets.connect(server_url) as connection:
        await connection.send(hello())
        # A long message, so that the server expects a long wait for the next.
        await connection.send(sample("unbroken").audio[: 16000 * 6].tobytes())
        heard = await Talk().hear(connection, lambda heard: heard.partials)
    assert "winter" in heard.partials[0]["text"]
    assert not heard.finals


async def test_chrome_sends_no_marker_and_takes_the_second_message_for_the_language(server_url):
    async with websockets.connect(server_url + "/ws") as connection:
        await connection.send(
            json.dumps({"uid": "c", "language": None, "task": "transcribe", "model": "small", "use_vad": False})
        )
        heard = await Talk().hear(connection, lambda heard: heard.messages)
        await send_audio(connection, STORY.audio, frame_bytes=4 * 1486)
        await heard.hear(connection, lambda heard: len(heard.finals) == 3)
        await (await connection.ping())
    check_client_rules(heard.messages, "c")
    assert heard.messages[1]["language"] == "en"
    assert "not 'small'" in heard.messages[2]["message"]
    assert wer(STORY.text, heard.text) < 0.1


async def test_firefox_sends_audio_before_ready(server_url):
    async with websockets.connect(server_url) as connection:
        await connection.send(json.dumps({"uid": "f", "language": "en", "task": "", "model": "", "use_vad": None}))
        await send_audio(connection, SENTENCE.audio, frame_bytes=4 * 1365)
        heard = await Talk().hear(connection, lambda heard: heard.finals)
    check_client_rules(heard.messages, "f")
    assert words(heard.text) == words(SENTENCE.text)


async def test_ios_levels_every_frame_and_sends_its_marker_as_text(server_url):
    room = STORY.audio + np.random.default_rng(0).normal(0, 0.002, len(STORY.audio)).astype(np.float32)
    frames = room[: len(room) // 1600 * 1600].reshape(-1, 1600)
    levelled = np.tanh(frames * 0.25 / np.sqrt((frames**2).mean(axis=1, keepdims=True)))
    async with websockets.connect(server_url) as connection:
        await connection.send(hello(uid="i", send_last_n_segments=1, no_speech_thresh=0.45, clip_audio=False).encode())
        await send_audio(connection, levelled)
        await connection.send("END_OF_AUDIO")
        heard = await Talk().hear(connection)
    check_client_rules(heard.messages, "i", last_segments=1)
    assert (len(heard.finals), heard.close_code) == (3, 1000)
    assert wer(STORY.text, heard.text) < 0.35


async def test_no_segment_is_skipped_when_one_pass_completes_many(server_url):
    heard = await talk(server_url, STORY.audio, live=False, send_last_n_segments=1)
    check_client_rules(heard.messages, "test", last_segments=1)
    assert len(heard.finals) == 3


async def test_a_resumed_stream_runs_on_and_reports_its_progress(server_url):
    audio = np.concatenate([silence(3), SENTENCE.audio, silence(3)])
    heard = await talk(server_url, audio, progress=True, time_offset=3600, context=" It was late.")
    marks = [float(message["final_until"]) for message in heard.messages[1:]]
    assert marks == sorted(marks)
    assert 3600 < marks[0] < 3603
    assert marks[-1] == pytest.approx(3600 + len(audio) / 16000, abs=0.001)
    assert float(heard.finals[0]["start"]) == pytest.approx(3603, abs=0.15)


async def test_what_the_server_cannot_do_gets_a_warning_and_plain_text(server_url):
    heard = await talk(server_url, SENTENCE.audio, enable_translation=True, hf_token="secret")
    assert ["English" in warning for warning in heard.statuses("WARNING")] == [True]
    assert words(heard.text) == words(SENTENCE.text)


@pytest.mark.parametrize(
    ("handshake", "cause"),
    [
        ("{", "not valid JSON"),
        (b"\x00\x80\xff\x7f" * 100, "not JSON"),
        ("[]", "JSON object"),
        (hello(language="Klingon"), "language 'Klingon'"),
        (hello(sample_rate=4000), "sample_rate"),
        (hello(initial_prompt="a" * 16001), "initial_prompt: String should have at most 16000"),
        (hello(known_speakers=[0] * 2**18), "limit of 200000 values"),
    ],
    ids=range(7),
)
async def test_a_bad_handshake_gets_one_error_that_names_the_cause(server_url, handshake, cause):
    async with websockets.connect(server_url) as connection:
        await connection.send(handshake)
        heard = await Talk().hear(connection)
    [message] = heard.messages
    assert (message["status"], heard.close_code) == ("ERROR", 1008)
    assert cause in message["message"]
    assert message["message"].startswith(heard.close_reason)


async def test_a_frame_past_the_limit_is_refused_with_the_limit(server_url):
    heard = await talk(server_url, bytes(MAX_FRAME_BYTES + 4), frame_bytes=2 * MAX_FRAME_BYTES)
    assert heard.close_code in (1009, 1006)  # The refusal may be overtaken by the reset of the unread rest.
    assert heard.close_code == 1006 or str(MAX_FRAME_BYTES) in heard.close_reason
    assert (await talk(server_url, bytes(2**16))).close_code == 1000


async def test_eight_clients_with_their_own_options_get_what_they_get_alone(server_url):
    clients = [
        (SENTENCE, {}),
        (SENTENCE, {"language": "de"}),
        (SENTENCE, {"initial_prompt": "the night train leaves at nine"}),
        (SENTENCE, {"language": None, "hotwords": "Seven"}),
        (STORY, {"vad_parameters": {"min_silence_duration_ms": 2000}, "uid": "other"}),
        (sample("thanks"), {"word_timestamps": True}),
        (sample("repeats"), {"latency": "low"}),
        (sample("yes"), {"vad_parameters": {"threshold": 1}}),
    ]

    async def finals(speech, options):
        heard = await talk(server_url, speech.audio, live=False, **options)
        return [(segment["start"], segment["end"], segment["text"]) for segment in heard.finals]

    alone = [await finals(*client) for client in clients]
    assert await asyncio.gather(*(finals(*client) for client in clients)) == alone
    assert (alone[0] != alone[1], alone[-1]) == (True, [])
