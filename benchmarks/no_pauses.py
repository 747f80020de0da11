"""Whether a model loses words of a long live stream that has no pauses, on a simulated clock.

    python -m benchmarks.no_pauses FOLDER --model parakeet --prefix read

The recordings need word times: see benchmarks/corpus.py. Their silences are cut out, and they are joined.
"""

import argparse
import json

import numpy as np

from benchmarks import corpus, simulation
from benchmarks.support import diffs_of, percent
from whisper_live.audio import to_samples, to_seconds
from whisper_live.session.options import SessionOptions

MARGIN_S = 0.06
"""The audio that is kept on each side of a word."""


def without_pauses(recording):
    kept = np.zeros(len(recording.audio), bool)
    for _, start_s, end_s in recording.words:
        kept[to_samples(max(0, start_s - MARGIN_S)) : to_samples(end_s + MARGIN_S)] = True
    return recording.audio[kept]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    simulation.add_arguments(parser)
    parser.add_argument("--seconds", type=float, default=300, help="recordings are added until the stream is this long")
    arguments = parser.parse_args()
    audio, text = np.zeros(0, np.float32), ""
    for recording in corpus.recordings(arguments.folder, arguments.prefix):
        if recording.words and to_seconds(len(audio)) < arguments.seconds:
            audio, text = np.append(audio, without_pauses(recording)), f"{text} {recording.text}"
    [run] = simulation.simulate_all(simulation.load_model(arguments), [(audio, SessionOptions(("en",)))])
    [diff] = diffs_of([corpus.Recording("", audio, text)], [run.text])
    missing = [len(each.reference.split()) - len(each.text.split()) for each in diff.differences()]
    figures = {"seconds": round(to_seconds(len(audio))), "wer": percent([diff])}
    print(json.dumps(figures | {"most_words_missing_in_a_row": max([0, *missing])}))


if __name__ == "__main__":
    main()
