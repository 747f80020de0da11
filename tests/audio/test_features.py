import numpy as np
import pytest

from tests.support import sample
from whisper_live.audio.mel import log_mel
from whisper_live.audio.vad import Vad, VadStream


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("name", ["yes", "unbroken"])
def test_the_mel_is_faster_whispers(bins, name):
    from faster_whisper.feature_extractor import FeatureExtractor

    audio = sample(name).audio[: 30 * 16000]
    expected = FeatureExtractor(bins)(np.pad(audio, (0, 30 * 16000 - len(audio))), padding=0)
    np.testing.assert_allclose(log_mel(audio, bins, 3000), expected, atol=1e-3)


def test_streams_scored_together_and_in_pieces_get_what_silero_gives_each_alone():
    from faster_whisper.vad import get_vad_model

    audios = [sample(name).audio[: 512 * 200].copy() for name in ("story", "unbroken")] * 2
    for audio in audios:
        audio[0] = 0.5  # A usual level from the first frame on, so that no gain is applied.
    vad, streams, sizes = Vad(), [VadStream() for _ in audios], [1600, 1600, 300, 4096]
    calls = [
        vad.score(
            [(stream, audio[at * size :][:size]) for stream, audio, size in zip(streams, audios, sizes, strict=True)]
        )
        for at in range(350)
    ]
    for audio, scores in zip(audios, zip(*calls, strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(scores)[:-1], get_vad_model()(audio.copy())[:-1], atol=1e-4)
