import json

import numpy as np
import pytest

from tests.models.parakeet.random_checkpoint import BLANK, write_checkpoint
from tests.support import sample
from whisper_live.errors import ModelError
from whisper_live.models.files import find_files
from whisper_live.models.parakeet.checkpoint import Checkpoint
from whisper_live.models.parakeet.features import log_mel


@pytest.mark.parametrize(("bins", "length"), [(128, 2560), (128, 30001), (80, 16159)])
def test_the_features_are_those_of_transformers(bins, length):
    transformers = pytest.importorskip("transformers")
    audio = sample("sentence").audio[4000 : 4000 + length]
    expected = transformers.ParakeetFeatureExtractor(feature_size=bins)(audio, sampling_rate=16000, return_tensors="pt")
    frames = int(expected.attention_mask.sum())
    np.testing.assert_allclose(log_mel(audio, bins), expected.input_features[0, :frames], atol=2e-3)


def test_digital_silence_has_features_of_zero():
    assert np.abs(log_mel(np.zeros(16000, np.float32), 128)).max() < 1e-3


def test_control_tokens_and_unknown_characters_give_no_text(tmp_path):
    vocabulary = Checkpoint(find_files(str(write_checkpoint(tmp_path)))).vocabulary
    assert vocabulary.decode([0, *vocabulary.encode("route 漢66?"), BLANK]) == " route 66?"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "parakeet_ctc"}, "its model_type is 'parakeet_ctc'"),
        ({"hidden_act": "tanh"}, "hidden_act 'tanh', but only 'relu'"),
        ({"encoder_config": {}}, "lacks 'num_attention_heads'"),
    ],
)
def test_another_architecture_is_refused_by_name(tmp_path, change, message):
    config = write_checkpoint(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        Checkpoint(find_files(str(tmp_path)))
