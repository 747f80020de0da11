import numpy as np
import pytest

from tests.support import sample
from whisper_live.enrich.speakers.models import filterbank


@pytest.mark.parametrize("window", ["povey", "hamming"])
def test_the_filterbank_is_the_one_that_speaker_models_were_trained_on(window):
    import kaldi_native_fbank as kaldi

    audio, options = sample("sentence").audio, kaldi.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, window, 80
    reference = kaldi.OnlineFbank(options)
    reference.accept_waveform(16000, audio.tolist())
    reference.input_finished()
    expected = [reference.get_frame(at) for at in range(reference.num_frames_ready)]
    np.testing.assert_allclose(filterbank(audio, hamming=window == "hamming"), expected, atol=0.01)
