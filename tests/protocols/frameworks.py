"""Run LiveKit's and Pipecat's own speech-to-text classes against a server on this machine. Not a part of CI.

    pip install livekit-agents livekit-plugins-deepgram livekit-plugins-openai 'pipecat-ai[deepgram,openai]' soundfile
    python tests/protocols/frameworks.py PORT

It needs nothing of this project but its sample, so it can run in an environment of its own.
"""

import asyncio
import os
import sys
from pathlib import Path

os.environ["OTEL_SDK_DISABLED"] = "true"

import aiohttp
import soundfile
from livekit import rtc
from livekit.agents.stt import SpeechEventType
from livekit.plugins import deepgram, openai
from pipecat.frames.frames import InputAudioRawFrame, TranscriptionFrame
from pipecat.pipeline.task import PipelineParams
from pipecat.services.deepgram.flux.stt import DeepgramFluxSTTService
from pipecat.services.deepgram.stt import DeepgramSTTService
from pipecat.services.openai.stt import OpenAIRealtimeSTTService
from pipecat.tests.utils import SleepFrame, run_test

RATE = 16_000
FRAME_BYTES = 640
WAIT_S = 20


def frames():
    """A sentence and three seconds of silence."""
    speech = soundfile.read(Path(__file__).parents[1] / "samples" / "sentence.flac", dtype="int16")[0]
    data = speech.tobytes() + bytes(6 * RATE)
    return [data[at : at + FRAME_BYTES] for at in range(0, len(data) - FRAME_BYTES, FRAME_BYTES)]


def livekit_frames():
    return [rtc.AudioFrame(frame, RATE, 1, FRAME_BYTES // 2) for frame in frames()]


async def livekit_stream(stt):
    texts = []
    async with stt.stream() as stream:
        for frame in livekit_frames():
            stream.push_frame(frame)
        async for event in stream:
            if event.type == SpeechEventType.FINAL_TRANSCRIPT:
                texts.append(event.alternatives[0].text)
                if texts[-1].endswith("."):
                    break
    return " ".join(texts)


async def livekit_file(stt):
    return (await stt.recognize(livekit_frames())).alternatives[0].text


async def pipecat(service):
    audio = [InputAudioRawFrame(frame, RATE, 1) for frame in frames()]
    down, _ = await run_test(
        service,
        frames_to_send=[SleepFrame(1), *audio, SleepFrame(WAIT_S / 2)],
        pipeline_params=PipelineParams(audio_in_sample_rate=RATE),
        start_timeout=WAIT_S,
    )
    return " ".join(frame.text for frame in down if isinstance(frame, TranscriptionFrame))


def pipecat_deepgram(url):
    service = DeepgramSTTService(base_url=url, api_key="none")
    # If its set-up fails, this class turns to Deepgram's public host.
    assert service._client._client_wrapper.get_environment().production == url
    return service


async def main(port):
    http, ws, key = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}", {"api_key": "none"}
    async with aiohttp.ClientSession() as session:
        shared = key | {"http_session": session}
        realtime = openai.STT(base_url=f"{http}/v1", model="gpt-transcribe", use_realtime=True, **key)
        realtime._session = session  # Outside an agent's job there is no session for it to find.
        # With this model LiveKit leaves `turn_detection` out, and commits at the pauses that its own VAD finds.
        live = openai.STT(base_url=f"{http}/v1", model="gpt-live-transcribe", **key)
        live._session = session
        runs = {
            "LiveKit openai.STT, own VAD": livekit_stream(live),
            "LiveKit deepgram.STT": livekit_stream(deepgram.STT(base_url=f"{http}/v1/listen", **shared)),
            "LiveKit deepgram.STT, a file": livekit_file(deepgram.STT(base_url=f"{http}/v1/listen", **shared)),
            "LiveKit deepgram.STTv2": livekit_stream(deepgram.STTv2(base_url=f"{ws}/v2/listen", **shared)),
            "LiveKit openai.STT": livekit_stream(realtime),
            "Pipecat DeepgramSTTService": pipecat(pipecat_deepgram(ws)),
            "Pipecat DeepgramFluxSTTService": pipecat(DeepgramFluxSTTService(url=f"{ws}/v2/listen", **key)),
            "Pipecat OpenAIRealtimeSTTService": pipecat(
                OpenAIRealtimeSTTService(base_url=f"{ws}/v1/realtime", turn_detection={"type": "server_vad"}, **key)
            ),
        }
        waits = (asyncio.wait_for(run, 2 * WAIT_S) for run in runs.values())
        results = await asyncio.gather(*waits, return_exceptions=True)
    for name, result in zip(runs, results, strict=True):
        print(f"{name:34} {result!r}")
    return all(isinstance(result, str) and "station" in result for result in results)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(int(sys.argv[1]))))
