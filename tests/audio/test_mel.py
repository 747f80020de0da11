import numpy as np
import pytest

from tests.support import sample
from whisper_live.audio.mel import log_mel


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("name", ["yes", "unbroken"])
def test_the_mel_is_faster_whispers(bins, name):
    from faster_whisper.feature_extractor import FeatureExtractor

    audio = sample(name).audio[: 30 * 16000]
    expected = FeatureExtractor(bins)(np.pad(audio, (0, 30 * 16000 - len(audio))), padding=0)
    np.testing.assert_allclose(log_mel(audio, bins, 3000), expected, atol=1e-3)
