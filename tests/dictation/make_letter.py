"""Speak the letter with Piper's en_US-ljspeech-medium voice (public domain). Needs `pip install piper-tts`."""

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from tests.dictation.desktop import LETTER, SPOKEN_PHRASES
from tests.samples.make import RATE, VOICE

PAUSE_SAMPLES = int(1.5 * RATE)

if __name__ == "__main__":
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json")))
    # Each phrase is spoken alone, so the voice falls before each pause as it would at the end of a sentence.
    phrases = [np.concatenate([part.audio_float_array for part in voice.synthesize(each)]) for each in SPOKEN_PHRASES]
    padded = [np.pad(soxr.resample(each, voice.config.sample_rate, RATE), (PAUSE_SAMPLES, 0)) for each in phrases]
    soundfile.write(LETTER, 0.7 * np.concatenate(padded)[PAUSE_SAMPLES:], RATE)
