"""Whether redaction lets card numbers through, what separate channels cost, and how soon a translation comes.

    python -m benchmarks.enrichers redaction                 needs `pip install piper-tts`
    python -m benchmarks.enrichers channels SPEECH_FOLDER
    python -m benchmarks.enrichers calls SPEECH_FOLDER
    python -m benchmarks.enrichers translation SPEECH_FOLDER --translation_model FOLDER

`redaction` speaks random card numbers in several styles to a server with `--redact pci`, and searches the text in
every message for four successive digits of the number. `channels` joins pairs of recordings into conversations with
some overlap, lets each side leak into the other, and compares each channel's error rate with that of the side alone.
`calls` makes that comparison on the two-channel calls in the folder's conversations.jsonl.
`translation` streams speech in real time, and times each German translation from its completed segment.
Flags that are not listed here go to the server.
"""

import argparse
import asyncio
import json
import random
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download

from benchmarks import corpus
from benchmarks.protocols import PROTOCOLS, Run
from tests.harness import free_port, process_server, silence, talk, wer
from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds

VOICES = "en_US/ljspeech/medium/en_US-ljspeech-medium", "en_US/john/medium/en_US-john-medium"
DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TEXT_KEYS = "text", "word", "punctuated_word", "transcript", "delta", "partial"


def spoken_card(index, voices):
    """A card number, and its audio. The voice, the lead-in, the pauses and the way of reading vary with the index."""
    digits = "".join(random.Random(index).choices("0123456789", k=16))
    groups = [digits[at : at + 4] for at in range(0, 16, 4)]
    if index % 5 == 4:
        groups = [f"{group[:2]}, {group[2:]}" for group in groups]  # The voice reads these as "forty-five, ten".
    else:
        names = ["oh", *DIGIT_NAMES[1:]] if index % 5 == 3 else DIGIT_NAMES
        groups = [" ".join(names[int(digit)] for digit in group) for group in groups]
    lead_in, pause_s = ("My card number is ", "Sure, it is ", "")[index % 3], (0, 0.3, 1.0, 2.0)[index // 2 % 4]
    phrases = [lead_in + groups[0], *groups[1:]] if pause_s else [lead_in + ", ".join(groups)]
    chunks = [chunk for phrase in phrases for chunk in voices[index % 2].synthesize(phrase + ".")]
    parts = [soxr.resample(chunk.audio_float_array / 2, chunk.sample_rate, SAMPLE_RATE) for chunk in chunks]
    return digits, np.concatenate([*(np.append(part, silence(pause_s)) for part in parts), silence(1)])


def digits_in(tree, key):
    """The digits, written or spelled, in all values of one key, in order."""
    if isinstance(tree, list):
        return "".join(digits_in(branch, key) for branch in tree)
    if not isinstance(tree, dict):
        return ""
    tokens = re.findall(rf"\d|\b(?:{'|'.join(DIGIT_NAMES)})\b", tree.get(key, "").lower())
    own = "".join(token if token.isdigit() else str(DIGIT_NAMES.index(token)) for token in tokens)
    return own + digits_in(list(tree.values()), key)


async def measure_redaction(arguments):
    from piper import PiperVoice

    voices = [
        PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", f"en/{name}.onnx{end}") for end in ("", ".json")))
        for name in VOICES
    ]
    port, results = free_port(), {protocol: [] for protocol in PROTOCOLS}
    with process_server(
        *arguments.flags, "--model", arguments.model, "--wyoming_port", str(port), "--redact", "pci"
    ) as server:
        for index in range(arguments.count):
            digits, audio = spoken_card(index, voices)
            for protocol in [PROTOCOLS[index % len(PROTOCOLS)]] if arguments.quick else PROTOCOLS:
                await protocol(run := Run(server.url, port, audio, arguments.real_time, [to_seconds(len(audio))], True))
                shown = [digits_in(message, key) for key in TEXT_KEYS for message in run.messages]
                shown.append(digits_in({"text": " ".join(run.texts)}, "text"))
                results[protocol].append(any(digits[at : at + 4] in text for at in range(13) for text in shown))
                print(f"{digits} {protocol.__name__:16} {'LEAK ' * results[protocol][-1]}{run.texts}", flush=True)
    for protocol, leaks in results.items():
        print(f"{protocol.__name__:16} {sum(leaks)} of {len(leaks)} leak")


def taking_turns(first, second, overlap_s=1.0, turn_s=6.0):
    """Two recordings, cut between words into turns that overlap. Returns [2, samples]."""
    sides, at = np.zeros((2, 2 * (len(first.audio) + len(second.audio))), np.float32), 0
    turns = []
    for side, recording in enumerate((first, second)):
        cuts = [0]
        for before, after in zip(recording.words, recording.words[1:], strict=False):
            if after[1] - before[2] >= 0.25 and before[2] - to_seconds(cuts[-1]) >= turn_s:
                cuts.append(to_samples((before[2] + after[1]) / 2))
        level = 0.05 / recording.audio.std()
        turns += [(index, side, level * part) for index, part in enumerate(np.split(recording.audio, cuts[1:]))]
    ends = [0, 0]
    for _, side, part in sorted(turns, key=lambda turn: turn[:2]):
        at = max(ends[side], ends[1 - side] - to_samples(overlap_s))
        ends[side] = at + len(part)
        sides[side, at : ends[side]] = part
    return sides[:, : max(ends)]


async def channel_texts(url, audio, **options):
    heard = await talk(url, audio, live=False, channels=2, separate_channels=True, send_last_n_segments=0, **options)
    finals = next(message for message in reversed(heard.messages) if "segments" in message)["segments"]
    return ["".join(final["text"] for final in finals if final["channel"] == channel) for channel in (0, 1)]


async def measure_channels(arguments):
    speech = corpus.recordings(arguments.folder, "read")[: 2 * arguments.count]
    texts = {"alone": [], "separate": [], "separate, leak at -10 dB": []}
    with process_server(*arguments.flags, "--model", arguments.model) as server:
        for first, second in zip(speech[::2], speech[1::2], strict=True):
            sides = taking_turns(first, second)
            print(f"{first.name} and {second.name}: {to_seconds(sides.shape[1]):.0f} s", flush=True)
            texts["alone"] += [(await talk(server.url, side, live=False)).text for side in sides]
            leaky = sides + 10**-0.5 * np.roll(sides[::-1], to_samples(0.03), axis=1)
            for name, audio in zip(list(texts)[1:], (sides, leaky), strict=True):
                texts[name] += await channel_texts(server.url, audio.T.astype(np.float32))
    for name, heard in texts.items():
        rates = [wer(" ".join(r.text for r in speech[side::2]), " ".join(heard[side::2])) for side in (0, 1)]
        print(f"{name:26} WER of channel 0 {100 * rates[0]:5.2f}%, of channel 1 {100 * rates[1]:5.2f}%")


async def measure_translation(arguments):
    speech = corpus.recordings(arguments.folder, "read")[: arguments.count]
    audio = np.concatenate([recording.audio for recording in speech])
    with process_server(
        *arguments.flags, "--model", arguments.model, "--translation_model", arguments.translation_model
    ) as server:
        heard = await talk(server.url, audio, speed=1, translate_to="de", progress=True)
    completed, translated = {}, {}
    for message, at_s in zip(heard.messages, heard.arrivals_s, strict=True):
        for key, times in ("segments", completed), ("translated_segments", translated):
            for segment in message.get(key, ()):
                if segment["completed"]:
                    times.setdefault(segment["start"], at_s)
    lags_s = [at_s - completed[start] for start, at_s in translated.items()]
    lags = f"median {np.median(lags_s):.2f} s, most {max(lags_s):.2f} s"
    print(f"{len(lags_s)} of {len(completed)} segments translated: {lags}")


async def measure_calls(arguments):
    rows = map(json.loads, (arguments.folder / "conversations.jsonl").read_text().splitlines())
    said, alone, separate = ([[], []] for _ in range(3))
    with process_server(*arguments.flags, "--model", arguments.model) as server:
        for row in [row for row in rows if row["set"] == "calls"][: arguments.count]:
            audio, rate = soundfile.read(arguments.folder / row["path"], dtype="float32")
            texts = await channel_texts(server.url, audio, sample_rate=rate)
            for channel, speaker in enumerate(("agent", "caller")):
                said[channel] += [text for _, _, name, text in row["turns"] if name == speaker]
                alone[channel].append((await talk(server.url, audio[:, channel], live=False, sample_rate=rate)).text)
                separate[channel].append(texts[channel])
    for name, heard in ("alone", alone), ("separate", separate):
        rates = [100 * wer(" ".join(said[channel]), " ".join(heard[channel])) for channel in (0, 1)]
        print(f"{name:26} WER of channel 0 {rates[0]:5.2f}%, of channel 1 {rates[1]:5.2f}%")


def main():
    measures = {
        "redaction": (measure_redaction, 20),
        "channels": (measure_channels, 4),
        "calls": (measure_calls, 5),
        "translation": (measure_translation, 1),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--model", default="base")
    parser.add_argument(
        "--count", type=int, help="of card numbers (20), conversations (4), calls (5) or recordings (1)"
    )
    parser.add_argument("--translation_model")
    parser.add_argument("--quick", action="store_true", help="for redaction: each card goes to only one route, in turn")
    parser.add_argument("--real_time", action="store_true", help="for redaction: many more partials, and much slower")
    arguments, flags = parser.parse_known_args()
    arguments.flags = flags
    measure, default_count = measures[arguments.measure]
    arguments.count = arguments.count or default_count
    asyncio.run(measure(arguments))


if __name__ == "__main__":
    main()
