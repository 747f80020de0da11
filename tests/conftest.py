import gc
import os
import socket
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer

from whisper_live.engine.registry import cuda_device_count
from whisper_live.models.cache import DEFAULT_CACHE_PATH
from whisper_live.models.files import locate
from whisper_live.models.whisper import vocabulary
from whisper_live.models.whisper.checkpoint import Checkpoint

# For libraries that tests import directly.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
if not cuda_device_count():
    os.environ["TRITON_INTERPRET"] = "1"  # It is read when Triton is first imported, which other libraries may do.
# The workers of pytest-xdist share the cores, so a library's spinning threads would only hold up the others.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

SLOW_FILES = (
    "deploy/test_ray.py",
    "backends/test_contract.py",
    "server/test_speech.py",
    "deploy/test_install.py",
    "backends/test_tensorrt_graphs.py",
    "protocols/test_openai.py",
    "page/test_page.py",
    "interruptions/test_scenarios.py",
    "client/test_meeting.py",
    "dictation/test_dictate.py",
    "server/hosting/test_workers.py",
    "page/test_javascript_client.py",
    "page/test_meeting.py",
    "client/test_commands.py",
    "client/test_clock.py",
    "server/test_faults.py",
    "protocols/test_whisperlive.py",
    "compat/test_server.py",
    "release/test_protocols.py",
    "release/test_user_files.py",
    "release/test_python.py",
    "server/test_descriptions.py",
)
"""These run first, so that no worker is left alone with one at the end. The browser waits until Ray has started."""


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from scanning torch and the SDKs, as it would whenever a test loads a model."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def _freeze_earlier_imports():
    """The same for the libraries that the tests of earlier files have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _parse_each_tokenizer_once():
    """Parsing it is a quarter of the work of starting a server. A file that has changed is parsed anew."""
    parsed = lru_cache(4)(lambda path, content_hash: Tokenizer.from_file(path))
    reader = SimpleNamespace(from_file=lambda path: parsed(path, hash(Path(path).read_bytes())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary, "Tokenizer", reader)
        yield


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton reports its frozen objects as leaks at the exit.


def pytest_collection_modifyitems(items):
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cuda_device_count():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def cache_path():
    """The user's own cache, so that whisper-tiny is converted once, not in every run."""
    return Path(DEFAULT_CACHE_PATH).expanduser()


@pytest.fixture(scope="session")
def tiny_files(cache_path):
    return locate("tiny", cache_path)


@pytest.fixture(scope="session")
def server_url():
    """One server for all tests that need no settings of their own. Its two contexts let passes run side by side."""
    from tests.servers import thread_server

    with thread_server(num_contexts=2) as url:
        yield url


@pytest.fixture(scope="session")
def tiny_vocabulary(tiny_files):
    return Checkpoint(tiny_files).vocabulary


@pytest.fixture
def variants(tiny_files, tmp_path):
    """Folders with tiny's weights: `same` is identical to it, and `a` and `b` differ from it and from each other."""
    for name in ("same", "a", "b"):
        (tmp_path / name).mkdir()
        for file in tiny_files.folder.iterdir():
            if name == "same" or file.name != "config.json":
                (tmp_path / name / file.name).symlink_to(file.resolve())
            else:
                (tmp_path / name / file.name).write_text(file.read_text() + " " * ord(name))
    return {name: str(tmp_path / name) for name in ("same", "a", "b")}


@pytest.fixture
def dead_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"ws://127.0.0.1:{held.getsockname()[1]}"
