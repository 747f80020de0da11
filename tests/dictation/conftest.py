import pytest

from tests.dictation.desktop import x11_desktop


@pytest.fixture
def desktop(monkeypatch):
    with x11_desktop() as desktop:
        for name, value in desktop.environment.items():
            monkeypatch.setenv(name, value)
        yield desktop
