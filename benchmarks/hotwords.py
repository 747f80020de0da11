"""How many rare terms a list of hotwords gets right, and what the list costs on other speech.

    pip install piper-tts
    python -m benchmarks.hotwords FOLDER --prefix read

Piper's voices speak the first terms of the list, each in a sentence. FOLDER holds other speech, in which no term
occurs: see benchmarks/corpus.py. Everything is transcribed as `whisper_live.transcribe` does, with no hotwords, with
only the spoken terms, and with the whole list.

The terms of hotword_terms.json are shuffled and halved, and so are the recordings. The constants in
whisper/hotwords.py were chosen on `--half tuning`, so figures are to be quoted from the default half.
"""

import argparse
import json
import random
import re
import time
from pathlib import Path

import numpy as np
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

import whisper_live
from benchmarks import corpus
from benchmarks.support import wer
from whisper_live.audio import SAMPLE_RATE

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


def speak(sentences, voice_name):
    stem = f"en/{voice_name.replace('-', '/')}/{voice_name}.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", stem + end) for end in ("", ".json")))
    for sentence in sentences:
        chunks = list(voice.synthesize(sentence, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)))
        audio = np.concatenate([chunk.audio_float_array for chunk in chunks]) / 2
        yield soxr.resample(audio, chunks[0].sample_rate, SAMPLE_RATE)


def count(term, text):
    return len(re.findall(rf"\b{re.escape(term)}\b", text, re.IGNORECASE))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--half", choices=["reported", "tuning"], default="reported")
    parser.add_argument("--spoken", type=int, default=30, help="how many of the terms are spoken, by each voice")
    parser.add_argument("--voices", nargs="+", default=VOICES)
    parser.add_argument("--backend")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()

    half = int(arguments.half == "tuning")
    terms, sentences = zip(*terms_with_sentences(half), strict=True)
    spoken = terms[: arguments.spoken]
    clips = [clip for voice in arguments.voices for clip in speak(sentences[: len(spoken)], voice)]
    others = corpus.recordings(arguments.folder, arguments.prefix)[half::2]
    with whisper_live.Model(arguments.model, backend=arguments.backend, threads=arguments.threads) as model:
        for listed in (), spoken, terms:
            options = {"language": "en", "hotwords": ", ".join(sorted(listed, key=str.lower)) or None}
            texts = [model.transcribe(clip, **options).text for clip in clips]
            missed = [
                term for term, text in zip(spoken * len(arguments.voices), texts, strict=True) if not count(term, text)
            ]
            began_s = time.process_time()
            other_text = " ".join(model.transcribe(other.audio, **options).text for other in others)
            figures = {
                "hotwords": len(listed),
                "right": f"{len(clips) - len(missed)} of {len(clips)}",
                "other_wer_%": round(100 * wer(" ".join(other.text for other in others), other_text), 2),
                "other_cpu_s": round(time.process_time() - began_s, 1),
                "terms_in_other": [term for term in terms if count(term, other_text)],
                "missed": sorted(set(missed)) if listed else "",
            }
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
