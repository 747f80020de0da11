import inspect
import textwrap
from pathlib import Path

from whisper_live.session.session import Session


def test_the_architecture_page_shows_the_cycle_as_it_is():
    body = inspect.getsource(Session.step).rpartition('"""\n')[2]
    assert textwrap.dedent(body) in (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")
