"""Time and memory for decoding and scoring a long recording, as the server does with an upload.

    python -m benchmarks.long_files SPEECH_FOLDER/read                       # an hour of speech
    python -m benchmarks.long_files SPEECH_FOLDER/read --hours 1 10 --speech_share 0.02 --kinds flac mp3 mp4

Each file is read in a process of its own, and gives one line of JSON. No Whisper model is involved.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr

from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds
from whisper_live.audio.files import AudioFile
from whisper_live.audio.recording import score_recording
from whisper_live.audio.vad import Vad
from whisper_live.runtime.cores import usable_cores

KINDS = {
    "flac": ("flac", "flac", 16_000, "mono"),
    "mp3": ("mp3", "libmp3lame", 16_000, "mono"),
    "mp4": ("mp4", "aac", 16_000, "mono"),
    "cd-flac": ("flac", "flac", 44_100, "stereo"),
    "cd-mp3": ("mp3", "libmp3lame", 44_100, "stereo"),
}
LOOP_S = 360


def write(path, kind, speech, hours):
    """Repeat the encoded packets of one loop of audio. FLAC numbers its frames, so all of it has to be encoded."""
    container, codec, rate, layout = KINDS[kind]
    samples = np.repeat(soxr.resample(speech, SAMPLE_RATE, rate), av.AudioLayout(layout).nb_channels)
    loops = round(hours * 3600 / LOOP_S)
    if codec == "flac":
        with soundfile.SoundFile(path, "w", rate, av.AudioLayout(layout).nb_channels, format="FLAC") as file:
            for _ in range(loops):
                file.write(samples.reshape(-1, file.channels).clip(-1, 1))
        return
    with av.open(path, "w", format=container) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        packets, position = stream.encode(frame), 0
        for original in packets * loops:
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base, packet.duration = stream, original.time_base, original.duration
            packet.pts = packet.dts = position
            position += original.duration
            output.mux(packet)


def measure(path, threads):
    vad, samples = Vad(threads), 0
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    with Path(path).open("rb") as upload, AudioFile(upload) as file:
        for piece, _ in score_recording(file, vad):
            samples += len(piece)
    return {
        "audio_s": round(to_seconds(samples)),
        "threads": threads,
        "wall_s": round(time.perf_counter() - start_s, 2),
        "cpu_s": round(time.process_time() - start_cpu_s, 2),
        "peak_mb": peak_mb(),
        "warnings": file.warnings,
    }


def peak_mb():
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage also counts what the parent held when it started this process.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) // 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a folder of 16 kHz FLAC recordings, or one file to measure")
    parser.add_argument("--hours", type=float, nargs="+", default=[1])
    parser.add_argument("--kinds", choices=KINDS, nargs="+", default=["flac", "mp3", "cd-flac", "cd-mp3"])
    parser.add_argument("--speech_share", type=float, default=1, help="the rest is silence")
    parser.add_argument("--threads", type=int, default=usable_cores())
    arguments = parser.parse_args()
    if arguments.source.is_file():
        print(json.dumps({"file": arguments.source.name} | measure(arguments.source, arguments.threads)), flush=True)
        return
    recordings = [soundfile.read(path, dtype="float32")[0] for path in sorted(arguments.source.glob("*.flac"))]
    speech = np.resize(np.concatenate(recordings), to_samples(LOOP_S))
    speech[to_samples(LOOP_S * arguments.speech_share) :] = 0
    for kind in arguments.kinds:
        for hours in arguments.hours:
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, f"{hours:g}h-{kind}"), kind, speech, hours)
                subprocess.run(
                    [sys.executable, "-m", __spec__.name, path, f"--threads={arguments.threads}"], check=True
                )


if __name__ == "__main__":
    main()
