import pytest
from filelock import FileLock

from tests.enrich.make_speaker_model import make_speaker_model


@pytest.fixture(scope="session")
def speaker_model(cache_path):
    """CAM++, exported once into the user's cache."""
    (cache_path / "tests").mkdir(parents=True, exist_ok=True)
    with FileLock(cache_path / "tests" / "campplus.lock"):
        if not (file := cache_path / "tests" / "campplus.onnx").exists():
            pytest.importorskip("torch")
            make_speaker_model(file)
    return str(file)
