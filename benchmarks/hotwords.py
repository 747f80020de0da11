"""How many rare terms a list of hotwords gets right, and what the list costs on other speech.

    pip install piper-tts
    python -m benchmarks.hotwords FOLDER --prefix read

Three Piper voices take turns to speak the first terms of the list, each in a sentence. FOLDER holds other speech: see
benchmarks/corpus.py. Both are transcribed as files, with the whole list, with none, and with only the spoken terms.

The terms of hotword_terms.json are shuffled and halved, and so are the recordings. The bonuses in
recognition/terms.py were chosen on `--half tuning`, so figures are to be quoted from the default half. The limits on
those bonuses were chosen with both halves in view.
"""

import argparse
import json
import random
import re
import tempfile
import time
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

import whisper_live
from benchmarks import corpus
from tests.harness import wer

LIST_TERMS = 500
VOICES = "en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high"


def terms_with_sentences(half):
    groups = json.loads(Path(__file__).with_name("hotword_terms.json").read_text()).values()
    pairs = [
        (term, group["sentences"][index % len(group["sentences"])].format(term))
        for group in groups
        for index, term in enumerate(group["terms"].split(", "))
    ]
    random.Random(0).shuffle(pairs)
    return pairs[half * LIST_TERMS :][:LIST_TERMS]


@cache
def piper_voice(name):
    stem = f"en/{name.replace('-', '/')}/{name}.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", stem + end) for end in ("", ".json")))


def speak(sentence, voice, folder):
    """The file in `folder` in which the voice says the sentence. It is made only once, and is the same every time."""
    if not (file := folder / f"{voice} {re.sub(r'[^A-Za-z]+', ' ', sentence)}.wav").is_file():
        chunks = list(piper_voice(voice).synthesize(sentence, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)))
        folder.mkdir(parents=True, exist_ok=True)
        soundfile.write(file, np.concatenate([chunk.audio_float_array for chunk in chunks]) / 2, chunks[0].sample_rate)
    return file


def count(term, text):
    return len(re.findall(rf"\b{re.escape(term)}\b", text, re.IGNORECASE))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--half", choices=["reported", "tuning"], default="reported")
    parser.add_argument("--spoken", type=int, default=30, help="how many of the terms are spoken")
    parser.add_argument("--lists", type=int, nargs="+", default=[LIST_TERMS, 0, 30], help="the lengths to try")
    parser.add_argument("--only", choices=["terms", "other"], help="measure only this")
    parser.add_argument("--clips", type=Path, default=Path(tempfile.gettempdir(), "hotword-clips"))
    parser.add_argument("--backend")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()

    half = int(arguments.half == "tuning")
    pairs = terms_with_sentences(half)
    terms, spoken = [term for term, _ in pairs], zip(pairs[: arguments.spoken], cycle(VOICES))
    clips = {term: speak(sentence, voice, arguments.clips) for (term, sentence), voice in spoken}
    others = corpus.recordings(arguments.folder, arguments.prefix)[half::2]
    with whisper_live.Model(arguments.model, backend=arguments.backend, threads=arguments.threads) as model:
        for length in arguments.lists:
            options = {"language": "en", "hotwords": ", ".join(sorted(terms[:length], key=str.lower)) or None}
            figures = {"hotwords": length}
            if arguments.only != "other":
                texts = {term: model.transcribe(clip, **options).text for term, clip in clips.items()}
                missed = {term: text for term, text in texts.items() if not count(term, text)}
                figures |= {"right": f"{len(clips) - len(missed)} of {len(clips)}", "missed": missed}
            if arguments.only != "terms":
                began_s = time.process_time()
                text = " ".join(model.transcribe(other.audio, **options).text for other in others)
                figures["other_cpu_s"] = round(time.process_time() - began_s, 1)
                figures["other_wer_%"] = round(100 * wer(" ".join(other.text for other in others), text), 2)
                figures["terms_in_other"] = [term for term in terms if count(term, text)]
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
