"""Programs that were written for WhisperLive."""

import os
import subprocess
import sys

import pytest
import websockets

from tests.servers import free_port, process_server, talk
from tests.support import sample, wer

STORY = sample("story")

WITH_HOOKS = """
import logging, sys
from whisper_live.server import TranscriptionServer

def check(connection, request):
    if request.headers.get("X-Team") != "blue" or request.path != "/ws?room=1":
        return connection.respond(403, "wrong team")

logging.basicConfig(level=logging.INFO)
TranscriptionServer().run(
    "127.0.0.1", port=int(sys.argv[1]), backend="tensorrt", default_model="tiny", raw_pcm_input=True,
    audio_preprocessor=lambda samples, rate: samples[: len(samples) * (rate == 16000)] * (abs(samples).max() < 0.99),
    segment_post_processor=lambda segment: segment | {"text": segment["text"].upper()},
    transcript_finalizer=lambda segments: {"paragraph": "".join(segment["text"] for segment in segments)},
    websocket_auth=check,
)
"""

THEIR_CLIENT = """
import importlib.metadata, sys, time
from whisper_live.client import TranscriptionClient
assert importlib.metadata.version("whisper-live") == "0.10.0"
port, file = sys.argv[1:]
time.time = lambda clock=time.time: time.sleep(0.005) or clock()  # It ends with 15 s in a loop that reads the clock.
TranscriptionClient("127.0.0.1", port, lang="en", output_transcription_path="out.srt", mute_audio_playback=True)(file)
"""


async def test_transcription_server_runs_with_its_hooks():
    with process_server(command=[sys.executable, "-c", WITH_HOOKS, str(free_port())]) as server:
        with pytest.raises(websockets.InvalidStatus, match="403"):
            await websockets.connect(server.url)
        # The preprocessor mutes each frame that has a sample at full scale, and so the last sentence.
        audio = (STORY.audio * 32767).astype("<i2")
        audio[6 * 16000 :: 100] = 32767
        heard = await talk(
            server.url + "/ws?room=1", audio.tobytes(), connect={"additional_headers": {"X-Team": "blue"}}
        )
    assert heard.text.isupper()
    assert wer(STORY.text.partition(" Nobody")[0], heard.text) < 0.15
    assert heard.messages[-1] == {"uid": "test", "paragraph": heard.text}


@pytest.mark.skipif(
    "WHISPERLIVE_PYTHON" not in os.environ, reason="WHISPERLIVE_PYTHON names no Python with WhisperLive"
)
def test_whisperlives_own_client_writes_right_subtitles(server_url, tmp_path):
    command = [os.environ["WHISPERLIVE_PYTHON"], "-I", "-c", THEIR_CLIENT, server_url.rpartition(":")[2], STORY.path]
    subprocess.run(command, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL, env=os.environ | {"TERM": "dumb"})
    cues = [cue.splitlines() for cue in (tmp_path / "out.srt").read_text().strip().split("\n\n")]
    assert [(number, times[:8]) for number, times, _ in cues] == [
        ("1", "00:00:00"),
        ("2", "00:00:02"),
        ("3", "00:00:06"),
    ]
    assert wer(STORY.text, " ".join(text for *_, text in cues)) < 0.1
