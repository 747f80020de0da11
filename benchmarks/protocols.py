"""The same audio through every protocol of one server: word error rate and turn lag, beside the native protocol's.

    python -m benchmarks.protocols lag SPEECH_FOLDER     phrases with pauses between them, in real time
    python -m benchmarks.protocols wer SPEECH_FOLDER     whole recordings, as fast as they are taken

The folder's manifest.jsonl has a row for each recording, with its `path`, `text` and `words` ([word, start, end]).
A turn's lag runs from the end of its last word to the message that ends the turn with its text. Where the client ends
the turns, it does so at the moment at which the native protocol's voice detection did.
"""

import argparse
import asyncio
import base64
import io
import json
import statistics
import time
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np
import soundfile
import soxr
import websockets
from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStop
from wyoming.client import AsyncTcpClient

from benchmarks.listening import stream, turn_ends
from benchmarks.support import percent
from tests.harness import free_port, http_url, process_server, silence
from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds
from whisper_live.evaluation import diff_of
from whisper_live.session.options import DEFAULT_LATENCY, LATENCIES

FRAME_S = 0.02
GAP_S = 1.0


@dataclass
class Run:
    url: str
    wyoming_port: int
    audio: np.ndarray
    real_time: bool
    stops_s: list
    """Where a client that ends the turns itself does so."""
    began: float = 0.0
    texts: list = field(default_factory=list)
    turns_s: list = field(default_factory=list)
    """When the text of each turn was complete."""

    async def frames(self, rate=SAMPLE_RATE):
        """Each frame when it is due, and whether the client ends a turn after it."""
        data = (soxr.resample(self.audio, SAMPLE_RATE, rate).clip(-1, 1) * 32767).astype("<i2").tobytes()
        size = 2 * round(rate * FRAME_S)
        frames = [data[at : at + size] for at in range(0, len(data), size)]
        stops = {min(round(stop_s / FRAME_S), len(frames)) for stop_s in self.stops_s}
        self.began = time.monotonic()
        for count, frame in enumerate(frames, 1):
            await asyncio.sleep(self.real_time * (self.began + count * FRAME_S - time.monotonic()))
            yield frame, count in stops

    def end_turn(self, *texts):
        self.texts += texts
        self.turns_s.append(time.monotonic() - self.began)


async def native(run):
    ends = []
    heard = await stream(run.url, (frame async for frame, _ in run.frames()), turn_ends(ends), progress=True)
    run.texts, run.turns_s = [heard.text], [at_s - run.began for _, at_s in ends]
    if run.real_time:
        run.stops_s[:] = [end_s + LATENCIES[DEFAULT_LATENCY].pause_ms / 1000 for end_s, _ in ends]


async def realtime(run, manual=False):
    async def tell(kind, **fields):
        await socket.send(json.dumps({"type": kind, **fields}))

    async def send():
        async for frame, stops in run.frames(24_000):
            await tell("input_audio_buffer.append", audio=base64.b64encode(frame).decode())
            if stops and manual:
                await tell("input_audio_buffer.commit")
        await tell("input_audio_buffer.clear")  # Its answer comes after all the text.

    settings = {"transcription": {"language": "en"}} | ({"turn_detection": None} if manual else {})
    async with websockets.connect(f"{run.url}/v1/realtime") as socket, asyncio.TaskGroup() as tasks:
        await tell("session.update", session={"audio": {"input": settings}})
        await socket.recv(), await socket.recv()
        tasks.create_task(send())
        while (event := json.loads(await socket.recv()))["type"] != "input_audio_buffer.cleared":
            if "transcript" in event:
                run.end_turn(event["transcript"])


async def realtime_manual(run):
    await realtime(run, manual=True)


async def binary_stream(run, address, last):
    """Send the frames as they are, then the JSON message `last`, and yield the server's messages until it closes."""

    async def send():
        async for frame, _ in run.frames():
            await socket.send(frame)
        await socket.send(json.dumps(last))

    async with websockets.connect(run.url + address) as socket:
        sending = asyncio.create_task(send())
        async for data in socket:
            yield json.loads(data)
        await sending


async def deepgram(run):
    address = "/v1/listen?encoding=linear16&sample_rate=16000&interim_results=true"
    async for message in binary_stream(run, address, {"type": "CloseStream"}):
        if message.get("is_final"):
            run.texts.append(message["channel"]["alternatives"][0]["transcript"])
        if message.get("speech_final"):
            run.end_turn()


async def flux(run):
    async for message in binary_stream(run, "/v2/listen?encoding=linear16&sample_rate=16000", {"type": "CloseStream"}):
        if message.get("event") == "EndOfTurn":
            run.end_turn(message["transcript"])


async def vosk(run):
    async for message in binary_stream(run, "/vosk?language=en&sample_rate=16000&punctuate=true", {"eof": 1}):
        if text := message.get("text"):
            run.end_turn(text)


async def wyoming(run):
    async def send():
        stopped = True
        async for frame, stops in run.frames():
            first, last = [Transcribe(language="en")] * stopped, [AudioStop()] * stops
            for message in *first, AudioChunk(SAMPLE_RATE, 2, 1, frame), *last:
                await client.write_event(message.event())
            stopped = stops

    async with AsyncTcpClient("127.0.0.1", run.wyoming_port) as client, asyncio.TaskGroup() as tasks:
        tasks.create_task(send())
        for _ in run.stops_s:
            run.end_turn((await client.read_event()).data["text"])


async def upload(run, prerecorded=False):
    async with httpx.AsyncClient(base_url=http_url(run.url), timeout=None) as client:
        for start_s, stop_s in pairwise([0, *run.stops_s]):
            turn = run.audio[to_samples(start_s) : to_samples(stop_s)]
            soundfile.write(file := io.BytesIO(), turn, SAMPLE_RATE, format="WAV")
            run.began = time.monotonic() - stop_s  # The server is idle until the turn is over, so skip the wait.
            if prerecorded:
                reply = json.loads((await client.post("/v1/listen?utterances=true", content=file.getvalue())).text)
                run.end_turn(reply["results"]["channels"][0]["alternatives"][0]["transcript"])
            else:
                reply = await client.post("/v1/audio/transcriptions", files={"file": file}, data={"language": "en"})
                run.end_turn(json.loads(reply.text)["text"])


async def deepgram_file(run):
    await upload(run, prerecorded=True)


PROTOCOLS = native, realtime, realtime_manual, deepgram, flux, vosk, wyoming, upload, deepgram_file


def conversation(recordings, seconds):
    """A phrase of each recording in turn, until the time is full: the audio, its text, and where each phrase ends."""
    audio, text, ends_s = silence(0.2), [], []
    for samples, row in recordings:
        words = row["words"]
        breaks = [0, *(at for at in range(1, len(words)) if words[at][1] - words[at - 1][2] >= 0.3), len(words)]
        phrases = (words[first:after] for first, after in pairwise(breaks))
        if not (phrase := next((some for some in phrases if 1 < some[-1][2] - some[0][1] < 2), None)):
            continue
        start, end = to_samples(max(0, phrase[0][1] - 0.15)), to_samples(phrase[-1][2])
        end_s = to_seconds(len(audio) + end - start)
        if end_s + GAP_S > seconds:
            break
        audio = np.concatenate([audio, samples[start : end + to_samples(0.2)], silence(GAP_S - 0.2)])
        text += [word for word, *_ in phrase]
        ends_s.append(end_s)
    return audio, " ".join(text), ends_s


async def measure_lag(server, recordings, arguments):
    audio, text, ends_s = conversation(recordings, arguments.seconds)
    print(f"{to_seconds(len(audio)):.1f} s, {len(ends_s)} turns, {len(text.split())} words")
    stops_s = []
    for protocol in PROTOCOLS:
        await protocol(run := Run(*server, audio, True, stops_s))
        lags_ms = [round(1000 * (min(at for at in run.turns_s if at > end_s) - end_s)) for end_s in ends_s]
        score = f"WER {percent([diff_of(text, ' '.join(run.texts))]):5.2f}%"
        print(f"{protocol.__name__:16} {score}  median turn lag {statistics.median(lags_ms):4.0f} ms  {lags_ms}")


async def measure_wer(server, recordings, arguments):
    recordings = recordings[: arguments.count]
    text = " ".join(row["text"] for _, row in recordings)
    print(f"{to_seconds(sum(len(samples) for samples, _ in recordings)):.0f} s, {len(text.split())} words")
    for protocol in (some for some in PROTOCOLS if not arguments.only or some.__name__ in arguments.only):
        heard = []
        for samples, _ in recordings:
            audio = np.concatenate([samples, silence(GAP_S)])
            await protocol(run := Run(*server, audio, False, [to_seconds(len(audio))]))
            heard += run.texts
        print(f"{protocol.__name__:16} WER {percent([diff_of(text, ' '.join(heard))]):5.2f}%", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["lag", "wer"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prefix", default="read", help="of the recordings' paths")
    parser.add_argument("--model", default="base")
    parser.add_argument("--seconds", type=float, default=25, help="of the conversation, for lag")
    parser.add_argument("--count", type=int, default=8, help="of recordings, for wer")
    parser.add_argument("--only", nargs="+", choices=[protocol.__name__ for protocol in PROTOCOLS], help="for wer")
    arguments = parser.parse_args()
    rows = map(json.loads, (arguments.folder / "manifest.jsonl").read_text().splitlines())
    recordings = [
        (soundfile.read(arguments.folder / row["path"], dtype="float32")[0], row)
        for row in rows
        if row["path"].startswith(arguments.prefix)
    ]
    port = free_port()
    with process_server("--model", arguments.model, "--wyoming_port", str(port)) as server:
        measure = measure_lag if arguments.measure == "lag" else measure_wer
        asyncio.run(measure((server.url, port), recordings, arguments))


if __name__ == "__main__":
    main()
