"""This server against faster-whisper used offline. Prints a JSON line for each.

python -m benchmarks.offline FOLDER                 the word error rate that live text is held to
python -m benchmarks.offline FOLDER --minutes 10    one long file: its batched pipeline and our server, timed
"""

import argparse
import json
import time

import numpy as np

from benchmarks import corpus
from benchmarks.compare import OURS, our_server
from benchmarks.listening import error_rate
from whisper_live.audio import to_samples, to_seconds
from whisper_live.client import Final, Options, Transcriber


def text_of(transcription):
    return "".join(segment.text for segment in transcription[0])


def each_alone(speech, model):
    whisper = corpus.offline_model(model)
    texts = [text_of(whisper.transcribe(recording.audio, language="en", beam_size=5)) for recording in speech]
    yield {"server": "faster-whisper, offline, beam 5", "wer": error_rate(speech, texts)}


def one_long_file(speech, model, minutes):
    from faster_whisper import BatchedInferencePipeline

    ends = np.cumsum([len(recording.audio) for recording in speech])
    speech = speech[: ends.searchsorted(to_samples(60 * minutes)) + 1]
    whole = corpus.Recording("", np.concatenate([one.audio for one in speech]), " ".join(one.text for one in speech))

    def timed(name, transcribe):
        began = time.perf_counter()
        text = transcribe()
        took_s = time.perf_counter() - began
        audio_s = to_seconds(len(whole.audio))
        return {
            "server": name,
            "audio_s": round(audio_s),
            "took_s": round(took_s, 1),
            "wer": error_rate([whole], [text]),
        }

    pipeline = BatchedInferencePipeline(corpus.offline_model(model))
    yield timed("faster-whisper, batched", lambda: text_of(pipeline.transcribe(whole.audio, language="en")))
    with our_server(model) as (url, _), Transcriber(url, Options(language="en", live=False)) as client:
        events = client.stream(np.array_split(whole.audio, len(whole.audio) // to_samples(1)))
        yield timed(OURS, lambda: "".join(event.segment.text for event in events if isinstance(event, Final)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--minutes", type=float, help="join recordings until they are this long")
    arguments = parser.parse_args()
    speech = corpus.recordings(arguments.folder, arguments.prefix)
    minutes = arguments.minutes
    for result in one_long_file(speech, arguments.model, minutes) if minutes else each_alone(speech, arguments.model):
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
