"""Speak transcripts.json with Piper's en_US-ljspeech-medium voice (public domain). Needs `pip install piper-tts`."""

import json
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16000

if __name__ == "__main__":
    here = Path(__file__).parent
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json")))
    for name, text in json.loads((here / "transcripts.json").read_text()).items():
        sentences = [soxr.resample(s.audio_float_array, s.sample_rate, RATE) for s in voice.synthesize(text)]
        with_pauses = np.concatenate([np.pad(sentence, (RATE, 0)) for sentence in sentences])[RATE:]
        soundfile.write(here / f"{name}.flac", 0.7 * with_pauses, RATE)
