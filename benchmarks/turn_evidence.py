"""Which evidence best tells a finished turn from a pause in mid-clause: Whisper's, the Smart Turn model's, or both.

    python -m benchmarks.turn_evidence FOLDER smart-turn-v3.2-cpu.onnx

The model is in the pipecat-ai wheel, under pipecat/audio/turn/smart_turn/data. The speech is that of
benchmarks/turn_speech.py. Prints a JSON line for each kind of evidence, with the area under its ROC curve, and the
pauses at which it ends the turn if its threshold lets a tenth of the finished turns wait.
"""

import argparse
import json
import time

import numpy as np

from benchmarks import simulation, turn_speech
from benchmarks.turns import TOLERANCE_S, simulate, simulated_speakers
from whisper_live.audio import to_samples, to_seconds
from whisper_live.audio.mel import HOP_SAMPLES, log_mel
from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.session.events import TurnEnded, TurnPaused

WINDOW_SAMPLES = to_samples(8)
PAUSE_S = 0.1
"""Smart Turn hears as much of the pause as Whisper does. With Pipecat's 0.2 s it did worse on the tuning half."""
SMART_TURN_WEIGHT = 0.25
"""In the sum of the two log-odds. This was the best weight on the tuning half."""


def smart_turn(session, turn):
    """The probability that the speaker has finished after this audio."""
    window = np.pad(turn, (WINDOW_SAMPLES, 0))[-WINDOW_SAMPLES:]
    features = log_mel((window - window.mean()) / np.sqrt(window.var() + 1e-7), 80, WINDOW_SAMPLES // HOP_SAMPLES)
    return session.run(None, {"input_features": features[None]})[0].item()


def labelled_pauses(speaker, events):
    """For each labelled pause that the session judged: whether it is finished, Whisper's confidence, and its turn."""
    judged = {event.at_sample: event.confidence for _, event in events if isinstance(event, TurnPaused | TurnEnded)}
    for finished, labels_s in (False, speaker.middles_s), (True, speaker.ends_s):
        for label_s in labels_s:
            if near := [sample for sample in judged if abs(to_seconds(sample) - label_s) < TOLERANCE_S]:
                start_s = max((s + turn_speech.TURN_GAP_S - 0.5 for s in speaker.ends_s if s < label_s), default=0)
                yield finished, judged[near[-1]], speaker.audio[to_samples(start_s) : near[-1] + to_samples(PAUSE_S)]


def log_odds(probabilities):
    clipped = np.clip(probabilities, 0.01, 0.99)
    return np.log(clipped / (1 - clipped))


def compare(pauses, model_file):
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, (finished, confidences, turns) = (
        onnxruntime.InferenceSession(model_file, options),
        zip(*pauses, strict=True),
    )
    began_s, smart = time.process_time(), [smart_turn(session, turn) for turn in turns]
    print(json.dumps({"smart_turn_cpu_s": round((time.process_time() - began_s) / len(turns), 3)}))
    both = log_odds(confidences) + SMART_TURN_WEIGHT * log_odds(smart)
    for name, scores in ("Whisper", np.array(confidences)), ("Smart Turn", np.array(smart)), ("both", both):
        ends, middles = np.sort(scores[np.array(finished)]), scores[~np.array(finished)]
        area = (1 + np.sign(ends[:, None] - middles).mean()) / 2
        figures = {"finished_turns": len(ends), "mid_clause_pauses": len(middles), "area": round(area, 3)}
        print(json.dumps({"evidence": name, **figures, "ended_there": int((middles >= ends[len(ends) // 10]).sum())}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    simulation.add_arguments(parser)
    turn_speech.add_arguments(parser)
    parser.add_argument("smart_turn", help="the ONNX file")
    arguments = parser.parse_args()
    model = simulation.load_model(arguments)
    speakers = simulated_speakers(model, arguments)
    runs = zip(speakers, simulate(model, speakers, "semantic"), strict=True)
    compare([pause for speaker, run in runs for pause in labelled_pauses(speaker, run.events)], arguments.smart_turn)


if __name__ == "__main__":
    main()
