"""Ending turns by meaning against the silence rule, on a simulated clock. Prints a JSON line for each.

    python -m benchmarks.turns FOLDER --model base --prefix read

The recordings need word times. Each sentence becomes a turn, and pauses of 0.5 to 1.5 s are put in mid-clause. The
sentence ends and clauses are model-labelled: they come from the model's punctuation of the unchanged recording.
"""

import argparse
import json
import random
import re
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from benchmarks import corpus, simulation
from whisper_live.audio import to_samples, to_seconds
from whisper_live.session.events import TurnEnded
from whisper_live.session.options import SemanticTurns, SessionOptions

TURN_GAP_S = 2.6
WORDS_BETWEEN_PAUSES = 7
TOLERANCE_S = 0.5


def with_pauses(audio, words, punctuated):
    """Return the audio with its pauses, the times at which those in mid-clause begin, and those at which turns end."""
    written, chance = punctuated.split(), random.Random(0)
    plain = [[re.sub(r"\W", "", word.lower()) for word in side] for side in ([word[0] for word in words], written)]
    blocks = SequenceMatcher(None, *plain, autojunk=False).get_matching_blocks()
    spelling = {block.a + at: written[block.b + at] for block in blocks for at in range(block.size)}
    frames = audio[: len(audio) // 1600 * 1600].reshape(-1, 1600)
    room = np.random.default_rng(0).normal(0, np.percentile(frames.std(axis=1), 2), to_samples(TURN_GAP_S))
    pieces, middles_s, ends_s, taken, added_s, last = [], [], [], 0, 0.0, -3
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
    return np.concatenate([*pieces, audio[taken:], room]).astype(np.float32), middles_s, ends_s


def judge(runs, labels):
    """`labels` has, for each run, the times of its pauses in mid-clause and of its turns' ends."""
    cuts, delays_s, elsewhere = [], [], 0
    for run, (middles_s, ends_s) in zip(runs, labels, strict=True):
        signals = [(to_seconds(e.at_sample), at_s) for at_s, e in run.events if isinstance(e, TurnEnded)]
        cuts += [any(abs(end_s - middle_s) < TOLERANCE_S for end_s, _ in signals) for middle_s in middles_s]
        elsewhere += sum(all(abs(end_s - s) >= TOLERANCE_S for s in (*middles_s, *ends_s)) for end_s, _ in signals[:-1])
        for said_s in ends_s:
            delays_s += [at_s - said_s for end_s, at_s in signals if abs(end_s - said_s) < TOLERANCE_S][-1:]
    return {
        "mid_clause_pauses": len(cuts),
        "ended_there": sum(cuts),
        "ended_elsewhere": elsewhere,
        "finished_turns": len(delays_s),
        "median_delay_s": round(float(np.median(delays_s)), 2),
        "waited_for_limit": sum(delay_s >= SemanticTurns().max_pause_ms / 1000 for delay_s in delays_s),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    simulation.add_arguments(parser)
    arguments = parser.parse_args()
    model, speech = simulation.load_model(arguments), corpus.recordings(arguments.folder, arguments.prefix)
    files = simulation.simulate_all(model, [(one.audio, SessionOptions(("en",), live=False)) for one in speech])
    paused = [with_pauses(one.audio, one.words, run.text) for one, run in zip(speech, files, strict=True)]
    for rule in None, SemanticTurns():
        options = SessionOptions(("en",), semantic_turns=rule, partials=False)
        runs = simulation.simulate_all(model, [(audio, options) for audio, *_ in paused])
        figures = judge(runs, [labels for _, *labels in paused])
        print(json.dumps({"rule": "meaning" if rule else "silence", **figures}), flush=True)


if __name__ == "__main__":
    main()
