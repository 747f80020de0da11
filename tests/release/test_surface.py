"""The public surface of the first release still holds. Additions pass; a removal or a change fails."""

import json
from pathlib import Path

import pytest

from tests.release.surface_python import command_facts, python_facts
from tests.release.surface_server import server_facts

RELEASE = json.loads(Path(__file__).with_name("surface.json").read_text())


def areas(kind):
    return [area.removeprefix(f"{kind} ") for area in RELEASE if area.startswith(f"{kind} ")]


def assert_kept(area, facts):
    broken = [
        f"{name}: was {value!r}, is {repr(facts[name]) if name in facts else 'gone'}"
        for name, value in RELEASE[area].items()
        if name not in facts or facts[name] != value
    ]
    assert not broken, "\n".join(broken)


@pytest.fixture(scope="module")
def observed_server():
    return server_facts()


@pytest.mark.parametrize("program", areas("command"))
def test_flags_and_variables(program):
    assert_kept(f"command {program}", command_facts(program))


def test_python_api():
    assert_kept("python", python_facts())


@pytest.mark.parametrize("area", areas("server"))
def test_server(observed_server, area):
    assert_kept(f"server {area}", observed_server[area])
