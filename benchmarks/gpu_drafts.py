"""What drafts save on real speech: the partials of a growing utterance, each with the one before as its draft."""

import argparse
import json
import time
from pathlib import Path

import soundfile

from whisper_live.audio import to_samples
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Observer, Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.whisper.files import locate
from whisper_live.whisper.recognizer import Priority, Request

STEP_S, LONGEST_S = 0.3, 9


class Steps(Observer):
    count = 0

    def batch(self, size):
        self.count += size


def partials(scheduler, recordings, drafts):
    results = []
    for audio in recordings:
        tokens = ()
        for length in range(to_samples(1), to_samples(LONGEST_S), to_samples(STEP_S)):
            request = Request(audio[:length], Priority.PARTIAL, ("en",), draft=tokens if drafts else ())
            results.append(tokens := scheduler.submit(request).result().tokens)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("audio", nargs="+", type=Path, help="English speech at 16 kHz")
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    settings, steps = BackendSettings(arguments.device), Steps()
    weights = import_loader(arguments.backend)(locate(arguments.model, settings.cache_path), settings)
    scheduler = Scheduler(weights, observer=steps)
    recordings = [soundfile.read(path, dtype="float32")[0] for path in arguments.audio]
    plain = None
    for drafts in False, True:
        steps.count, began = 0, time.perf_counter()
        results = partials(scheduler, recordings, drafts)
        plain = plain or results
        figures = {
            "drafts": drafts,
            "partials": len(results),
            "decoder_calls_each": round(steps.count / len(results), 1),
        }
        figures["ms_each"] = round(1000 * (time.perf_counter() - began) / len(results), 2)
        figures["differing"] = sum(one != other for one, other in zip(plain, results, strict=True))
        print(json.dumps(figures), flush=True)
    scheduler.close()
