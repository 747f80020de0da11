"""What short windows cost in accuracy: the finals of an unloaded live session, with and without --full_window.

    python -m benchmarks.windows FOLDER --model base --prefix meeting

Prints a JSON line for each. Where the manifest names a `language` other than English, errors count characters.
"""

import argparse
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import jiwer

from benchmarks import corpus
from benchmarks.listening import FRAME_SAMPLES, error_rate
from whisper_live.audio import to_seconds
from whisper_live.audio.vad import Vad, VadStream
from whisper_live.engine.registry import default_backend, import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.session.events import Final
from whisper_live.session.options import SessionOptions
from whisper_live.session.session import Session
from whisper_live.whisper.files import locate

NO_EARLY_FINALS = 1
"""The load level that gives the same text as level 0, without the passes that are thrown away."""


def transcribe(model, vad, recording):
    """On a clock that stands still while the model works."""
    session, stream = Session(SessionOptions((recording.language,), partials=False), model.capabilities), VadStream()

    def work():
        while requests := session.requests(NO_EARLY_FINALS):
            session.resolve(requests[0], model.submit(requests[0]).result())

    for at in range(0, len(recording.audio), FRAME_SAMPLES):
        frame = recording.audio[at : at + FRAME_SAMPLES]
        session.feed(frame, vad.score([(stream, frame)])[0], to_seconds(at))
        work()
    session.end()
    work()
    return "".join(event.segment.text for event in session.events() if isinstance(event, Final))


def errors(speech, texts):
    if all(recording.language == "en" for recording in speech):
        return {"wer": error_rate(speech, texts)}
    said, heard = ([re.sub(r"\W", "", text.lower()) for text in side] for side in ([one.text for one in speech], texts))
    return {"cer": round(100 * jiwer.cer(said, heard), 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    arguments = parser.parse_args()
    speech, settings = corpus.recordings(arguments.folder, arguments.prefix), BackendSettings()
    files = locate(arguments.model, settings.cache_path)
    load = import_loader(default_backend(files.format, settings))
    for full_window in (False, True):
        with (
            closing(Scheduler(load(files, settings), full_window)) as model,
            ThreadPoolExecutor(settings.threads) as threads,
        ):
            began_s = time.process_time()
            texts = list(threads.map(partial(transcribe, model, Vad()), speech))
            cpu = (time.process_time() - began_s) / sum(to_seconds(len(recording.audio)) for recording in speech)
        run = {"model": arguments.model, "prefix": arguments.prefix, "full_window": full_window}
        print(json.dumps(run | errors(speech, texts) | {"cpu_per_audio": round(cpu, 3)}), flush=True)


if __name__ == "__main__":
    main()
