import pytest

from tests.server.faults import FaultyBackend


@pytest.fixture
def backend(monkeypatch):
    """Servers that the test starts in this process run on it."""
    backend = FaultyBackend(monkeypatch)
    yield backend
    backend.running.set()
