"""Real speech for measuring the end of turn, with its pauses in mid-clause and its finished turns labelled.

Read speech comes from a folder's manifest.jsonl and needs word times. Each sentence becomes a turn, and pauses of 0.5
to 1.5 s are put in mid-clause. Its sentences and clauses are model-labelled: they come from a model's punctuation of
the unchanged recording. Calls come from the folder's conversations.jsonl, whose rows have the `path` of a file under
calls/ with a channel for each speaker, and `turns` as [start, end, speaker, text]. There a turn is finished when the
other side speaks next.
"""

import json
import random
import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks import corpus
from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds

TURN_GAP_S = 2.6
WORDS_BETWEEN_PAUSES = 7
CALL_MARGIN_S = 0.3
"""This much of a call's own audio is kept on either side of a turn."""
HALVES = "tuning", "reporting"


@dataclass(frozen=True)
class Speaker:
    """One person's turns, each followed by TURN_GAP_S of room noise."""

    kind: str
    """`read` or `calls`."""
    audio: np.ndarray
    text: str
    middles_s: list
    """Where the last word before each pause in mid-clause ends."""
    ends_s: list
    """Where the last word of each finished turn ends."""


def add_arguments(parser):
    parser.add_argument("--half", choices=HALVES, default="reporting", help="the rule was tuned on the other half")
    parser.add_argument("--readers", type=int, help="use only this many of that half's read recordings")
    parser.add_argument("--calls", type=int, help="use only this many of that half's calls")
    parser.add_argument("--punctuation", type=Path, help="a JSON file that keeps the model's labels for later runs")
    parser.set_defaults(prefix="read")


def speakers(arguments, transcribe):
    """The speech that the arguments ask for. `transcribe` takes a list of recordings' audio and returns their texts."""
    readers = _half(corpus.recordings(arguments.folder, arguments.prefix), arguments.half)[: arguments.readers]
    punctuated = _punctuation(readers, transcribe, arguments.punctuation)
    listing = arguments.folder / "conversations.jsonl"
    rows = map(json.loads, listing.read_text("utf-8-sig").splitlines()) if listing.is_file() else ()
    calls = _half([row for row in rows if row["path"].startswith("calls")], arguments.half)[: arguments.calls]
    return [
        *(_with_pauses(one, punctuated[one.name]) for one in readers),
        *(side for row in calls for side in _sides(arguments.folder / row["path"], row["turns"])),
    ]


def _half(recordings, name):
    """Of every seven recordings, the first, second and fifth are for tuning."""
    return [one for at, one in enumerate(recordings) if (at % 7 in (0, 1, 4)) == (name == "tuning")]


def _punctuation(recordings, transcribe, file):
    known = json.loads(file.read_bytes()) if file and file.is_file() else {}
    if missing := [one for one in recordings if one.name not in known]:
        known |= zip([one.name for one in missing], transcribe([one.audio for one in missing]), strict=True)
        if file:
            file.write_text(json.dumps(known, indent=1))
    return known


def _room_noise(audio):
    frames = audio[: len(audio) // 1600 * 1600].reshape(-1, 1600)
    return np.random.default_rng(0).normal(0, np.percentile(frames.std(axis=1), 2), to_samples(TURN_GAP_S))


def _with_pauses(recording, punctuated):
    audio, words, written, chance = recording.audio, recording.words, punctuated.split(), random.Random(0)
    plain = [[re.sub(r"\W", "", word.lower()) for word in side] for side in ([word[0] for word in words], written)]
    blocks = SequenceMatcher(None, *plain, autojunk=False).get_matching_blocks()
    spelling = {block.a + at: written[block.b + at] for block in blocks for at in range(block.size)}
    room, pieces, middles_s, ends_s, taken, added_s, last = _room_noise(audio), [], [], [], 0, 0.0, -3
    for at, (word, following) in enumerate(pairwise(words)):
        if re.search(r"\w{4}[.!?]$", spelling.get(at, "")):
            times_s, pause_s = ends_s, TURN_GAP_S
        elif at - last >= WORDS_BETWEEN_PAUSES and spelling.get(at, ".")[-1].isalpha():
            times_s, pause_s = middles_s, chance.uniform(0.5, 1.5)
        else:
            continue
        cut = to_samples((word[2] + following[1]) / 2)
        pieces += [audio[taken:cut], room[: to_samples(pause_s)]]
        times_s.append(word[2] + added_s)
        taken, added_s, last = cut, added_s + to_seconds(len(pieces[-1])), at - 3 * (times_s is ends_s)
    return Speaker(
        "read", np.concatenate([*pieces, audio[taken:], room]).astype("f"), recording.text, middles_s, ends_s
    )


def _sides(file, turns):
    """A Speaker for each channel of a call. The channels are in the alphabetical order of their speakers' names."""
    channels, rate = soundfile.read(file, dtype="float32")
    runs = [(name, list(run)) for name, run in groupby(turns, key=lambda turn: turn[2])]
    for name, audio in zip(sorted(dict(runs)), soxr.resample(channels, rate, SAMPLE_RATE).T, strict=True):
        room, pieces, ends_s = _room_noise(audio), [], []
        for run in (run for speaker, run in runs if speaker == name):
            start_s, end_s = max(0, run[0][0] - CALL_MARGIN_S), run[-1][1]
            ends_s.append(to_seconds(sum(map(len, pieces))) + end_s - start_s)
            pieces += [audio[to_samples(start_s) : to_samples(end_s + CALL_MARGIN_S)], room]
        text = " ".join(turn[3] for turn in turns if turn[2] == name)
        yield Speaker("calls", np.concatenate(pieces).astype("f"), text, [], ends_s)
