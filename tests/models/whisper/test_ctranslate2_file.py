"""A CTranslate2 folder, read as a checkpoint."""

import numpy as np
import pytest

from tests.release.stored import small_checkpoint  # noqa: F401
from whisper_live.backends.faster_whisper.convert import convert
from whisper_live.errors import ModelError
from whisper_live.models.files import locate
from whisper_live.models.whisper.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def original(small_checkpoint, tmp_path_factory):  # noqa: F811
    return Checkpoint(locate(str(small_checkpoint), tmp_path_factory.mktemp("cache")))


@pytest.mark.parametrize(
    ("stored", "error"), [("float32", 0), ("float16", 0), ("int16", 1e-3), ("int8", 4e-3), ("int8_float16", 4e-3)]
)
def test_every_tensor_comes_back(original, tmp_path, stored, error):
    convert(original, stored, tmp_path)
    read = Checkpoint(locate(str(tmp_path), tmp_path))
    assert (read.shape, set(read._tensors)) == (original.shape, set(original._tensors))
    for name in original._tensors:
        expected = original.tensor(name)
        np.testing.assert_allclose(read.tensor(name), expected, atol=error * np.abs(expected).max(), err_msg=name)


def test_a_file_that_is_cut_off_or_of_another_model_is_named(original, tmp_path):
    convert(original, "int8", tmp_path)
    whole = (tmp_path / "model.bin").read_bytes()
    for content, cause in [
        (whole[: len(whole) // 2], "damaged or incomplete"),
        (whole[:-3], "damaged or incomplete"),
        (b"version https://git-lfs.github.com/spec/v1", "damaged or incomplete"),
        (whole.replace(b"WhisperSpec", b"AnotherSpec", 1), "not a Whisper model.*AnotherSpec"),
    ]:
        (tmp_path / "model.bin").write_bytes(content)
        with pytest.raises(ModelError, match=cause):
            Checkpoint(locate(str(tmp_path), tmp_path))
