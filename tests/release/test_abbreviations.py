"""Every abbreviation of a flag that the first release accepted still means that flag."""

import argparse
import json
from pathlib import Path

import pytest

from tests.release.surface_python import _parser_of
from whisper_live.cli.abbreviations import expand_abbreviations
from whisper_live.cli.main import main

RELEASE = json.loads(Path(__file__).with_name("surface.json").read_text())
PROGRAMS = [area.removeprefix("command ") for area in RELEASE if area.startswith("command ")]


def released_abbreviations(program):
    flags = ["--help", *(fact.split()[0] for fact in RELEASE[f"command {program}"] if fact.endswith(" default"))]
    for flag in flags:
        for short in (flag[:length] for length in range(3, len(flag))):
            if [other for other in flags if other.startswith(short)] == [flag]:
                yield short, flag


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_abbreviation_means_the_same_flag(program):
    parser = argparse.ArgumentParser(add_help=False)
    for flag in _parser_of(program)._option_string_actions:
        parser.add_argument(flag, dest=flag, default=argparse.SUPPRESS)
    command = "serve" if program == "run_server.py" else program
    abbreviations = dict(released_abbreviations(program))
    assert abbreviations
    for short, flag in abbreviations.items():
        assert short not in parser._option_string_actions, f"the new flag {short} used to mean {flag}"
        for words in ([short, "x"], [f"{short}=x"]) if flag.startswith("--") else ([short, "x"],):
            assert vars(parser.parse_args(expand_abbreviations(command, words))) == {flag: "x"}


def test_a_command_takes_them_but_leaves_the_names_of_files_alone(capsys, tmp_path):
    assert main(["transcribe", "--out", f"{tmp_path}/a.srt", "--hot=Ada", "--no_v", "--", "--hot"]) == 1
    assert "--hot: No such file" in capsys.readouterr().err
