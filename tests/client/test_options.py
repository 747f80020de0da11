"""The client's options and the commands' flags agree with the options that the server declares."""

import argparse
import json
from dataclasses import fields, replace
from typing import get_args, get_type_hints

import pytest

from tests.support import SAMPLES
from whisper_live.cli.client_flags import stream_options
from whisper_live.cli.transcribe import add_arguments
from whisper_live.client import Options
from whisper_live.errors import OptionError
from whisper_live.protocols.base import ConnectionInfo
from whisper_live.protocols.handshake import parse_handshake
from whisper_live.session.options import LATENCIES

ADA = SAMPLES / "sentence.flac"
# For each option: a value other than its default, and the flags that ask for it.
EXAMPLES = {
    "language": ("fr", "-l French"),
    "languages": (("en", "de"), "-l en -l de-AT,en"),
    "language_per_turn": (True, "--language_per_turn"),
    "translate": (True, "-t"),
    "translate_to": (("de", "fr", "ro"), "--translate_to German,fr --translate_to ro,de"),
    "prompt": ("Hi", "--prompt Hi"),
    "hotwords": ("Ada, Bo", "--hotwords Ada --hotwords Bo"),
    "model": ("base", "-m base"),
    "latency": ("low", "--latency low"),
    "word_timestamps": (True, "-o out.srt"),
    "live": (False, None),
    "sample_rate": (8000, None),
    "channels": (2, None),
    "separate_channels": (True, "--separate_channels"),
    "channel_names": (("Agent", "Caller"), "--channel_names Agent,Caller"),
    "loopback": (True, None),
    "me": ("Ada", None),
    "speakers": (True, "--speakers"),
    "max_speakers": (2, "--max_speakers 2 --speakers"),
    "diarization_threshold": (0.7, "--diarization_threshold 0.7 --speakers"),
    "known_speakers": ({"Ada": ADA.read_bytes()}, f"--known_speaker Ada:{ADA}"),
    "use_vad": (False, "--no_vad"),
    "redact": (("pci", "ssn", "numbers"), "--redact pci,ssn --redact numbers"),
    "replace": ({"sequel": "SQL", "noon": "12:00"}, "--replace sequel:SQL --replace noon:12:00"),
    "broadcast": (True, "--broadcast"),
    "turn_detection": ("semantic", None),
    "extra": ({"vad_parameters": {"threshold": 0.3}}, None),
}


def as_the_server_reads(handshake):
    return parse_handshake(json.dumps(handshake)).setup(ConnectionInfo())


@pytest.mark.parametrize("name", [field.name for field in fields(Options)])
def test_each_option_has_an_effect_on_the_server_and_its_flag_sets_it(name):
    value, flags = EXAMPLES[name]
    needs = {"speakers": True} if name in ("max_speakers", "diarization_threshold") else {}
    options = Options(**{name: value}, **needs)
    assert as_the_server_reads(options.handshake()) != as_the_server_reads(Options(**needs).handshake())
    if flags:
        add_arguments(parser := argparse.ArgumentParser())
        assert stream_options(parser.parse_args(flags.split()), live=True) == options


def test_variables_stand_in_for_flags_and_a_flag_cannot_lift_a_redaction(monkeypatch):
    for name, value in {"REDACT": "pci", "LANGUAGE": "de", "NO_VAD": "1", "SPEAKERS": "no", "MODEL": "base"}.items():
        monkeypatch.setenv(f"WHISPER_LIVE_{name}", value)
    add_arguments(parser := argparse.ArgumentParser())
    from_variables = Options(redact=("pci",), language="de", use_vad=False, model="base")
    assert stream_options(parser.parse_args([]), live=True) == from_variables
    options = stream_options(parser.parse_args(["--redact", "ssn", "-l", "fr", "-m", "tiny"]), live=True)
    assert options == replace(from_variables, redact=("pci", "ssn"), language="fr", model="tiny")
    monkeypatch.setenv("WHISPER_LIVE_REDACT", "cards")
    with pytest.raises(OptionError, match=r"WHISPER_LIVE_REDACT: .*cards"):
        add_arguments(argparse.ArgumentParser())


def test_the_defaults_and_choices_are_the_servers():
    assert as_the_server_reads(Options().handshake()).options == as_the_server_reads({}).options
    assert get_args(get_args(get_type_hints(Options)["latency"])[0]) == tuple(LATENCIES)


def test_the_client_never_asks_for_the_whole_transcript_in_each_message():
    assert Options(extra={"send_last_n_segments": 0}).handshake()["send_last_n_segments"] == 1


@pytest.mark.parametrize(("encoding", "separator"), [("utf-8", "\n"), ("utf-8-sig", " ,\r\n\r\n"), ("utf-16", "\r\n")])
def test_a_thousand_hotwords_from_a_file_reach_the_server(tmp_path, encoding, separator):
    terms = [f"Zoë {number}" for number in range(1000)]
    (tmp_path / "terms.txt").write_bytes(separator.join(terms).encode(encoding))
    add_arguments(parser := argparse.ArgumentParser())
    options = stream_options(parser.parse_args(["--hotwords=Ada", f"--hotwords_file={tmp_path}/terms.txt"]), live=True)
    assert options.hotwords == ", ".join(["Ada", *terms])
    as_a_list = Options(hotwords=("Ada", *terms))
    assert as_the_server_reads(options.handshake()) == as_the_server_reads(as_a_list.handshake())
