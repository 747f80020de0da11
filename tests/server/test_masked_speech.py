"""Speech that the real voice detector loses in loud music, read by the real model."""

import numpy as np

from tests.harness import metric
from tests.servers import talk
from tests.support import sample, silence, wer
from whisper_live.audio import SAMPLE_RATE
from whisper_live.audio.vad import Vad, VadStream

STORY = sample("story")


def chords(count):
    """Organ chords, `count` samples long, with a power of 1."""
    time = np.arange(count) / SAMPLE_RATE
    root = 131 * 2 ** (np.array([0, 5, 7, 2, 9, 4])[(time / 0.45).astype(int) % 6] / 12)
    phase = 2 * np.pi * np.cumsum(root) / SAMPLE_RATE
    music = sum(np.sin(phase * note * overtone) / overtone**2 for note in (1, 1.26, 1.5) for overtone in range(1, 5))
    return (music / music.std()).astype(np.float32)


async def test_speech_under_loud_music_gives_its_words(server_url):
    speech = np.concatenate([STORY.audio / STORY.audio.std(), silence(6)])
    audio = (speech + chords(len(speech)) * 7) / 40
    [probabilities] = Vad().score([(VadStream(), audio[: len(STORY.audio)])])
    assert np.mean(probabilities > 0.5) < 0.2, "the detector hears this voice, so the test shows nothing"
    assert wer(STORY.text, (await talk(server_url, audio, live=False)).text) < 0.45


async def test_the_music_alone_gives_none(server_url):
    assert (await talk(server_url, chords(6 * SAMPLE_RATE) / 6, live=False)).text == ""


async def test_the_rules_that_keep_the_music_out_are_counted(server_url):
    def counts():
        groups = ["rejected_sound"], ["hallucination", "reversed_audio", "loop"]
        return np.array([sum(metric(server_url, "rules_fired_total", rule=rule) for rule in some) for some in groups])

    before = counts()
    await talk(server_url, chords(8 * SAMPLE_RATE) / 10, live=False)
    assert (counts() > before).all()
