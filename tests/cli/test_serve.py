import logging
import socket
from dataclasses import fields
from typing import get_origin

import pytest

from tests.server import options_table
from whisper_live.cli import serve
from whisper_live.cli.logs import LOG_FORMATS
from whisper_live.cli.main import Parser, main
from whisper_live.server.settings import ServerSettings


def settings(command_line):
    parser = Parser()
    serve.add_arguments(parser)
    return serve.settings_from(parser.parse_args(command_line.split()))


def test_no_flags_mean_the_defaults():
    assert settings("") == ServerSettings()


def test_whisperlives_flags_are_understood():
    flags = """-p 1234 -b tensorrt -trt ./engines -m --trt_py_session -nsm -omp 3 --max_clients 4
        --max_connection_time 300
        -c /cache --enable_rest --cors-origins http://a,http://b --batch_inference --batch_max_size 8
        --batch_window_ms 50 --raw_pcm_input --metrics_port 9100 --api_key key --rate_limit_rpm 60"""
    given = settings(flags)
    assert (given.port, given.backend, given.model, given.single_model, given.threads) == (
        1234,
        "tensorrt",
        "./engines",
        False,
        3,
    )
    assert (given.rest_port, given.metrics_port, given.cors_origins) == (8000, 9100, ("http://a", "http://b"))
    assert (settings("-fw my/model").backend, settings("-fw my/model").model) == ("faster_whisper", "my/model")


def test_the_environment_stands_in_for_flags(monkeypatch):
    for name, value in {"PORT": "1", "NO_SINGLE_MODEL": "True", "GPUS": "0,1", "LATENCY": "low"}.items():
        monkeypatch.setenv(f"WHISPER_LIVE_{name}", value)
    assert settings("--port 2") == ServerSettings(port=2, single_model=False, gpus=(0, 1), latency="low")


@pytest.mark.parametrize(
    "field",
    [f for f in fields(ServerSettings) if "option" in f.metadata and get_origin(f.type) is tuple],
    ids=lambda f: f.name,
)
def test_a_repeated_list_flag_adds_up(field):
    first, second = {"gpus": (1, 2), "language": ("de", "fr")}.get(field.name, ("pci", "ssn"))
    flags = (f"--{field.name} {value}" for value in (first, second, first))
    assert getattr(settings(" ".join(flags)), field.name) == (first, second)


def test_a_list_flag_replaces_its_variable_but_lifts_no_redaction(monkeypatch):
    monkeypatch.setenv("WHISPER_LIVE_REDACT", "pci")
    monkeypatch.setenv("WHISPER_LIVE_LANGUAGE", "de")
    given = settings("--redact ssn --language fr,es")
    assert (given.redact, given.language) == (("pci", "ssn"), ("fr", "es"))


@pytest.mark.parametrize(
    ("flags", "environment", "cause"),
    [
        ("--prot 1", {}, "unrecognized arguments: --prot"),
        ("--port 99999", {}, "--port/-p: '99999' is not a whole number from 0 to 65535"),
        ("", {"WHISPER_LIVE_PORT": "tcp://x"}, "WHISPER_LIVE_PORT"),
        ("--port 0 --model /no/such/folder", {}, "'/no/such/folder' is no folder"),
        ("--port 0 --model tiny --compute_type int3", {}, "--compute_type int3"),
        ("--port 0 --ssl_certfile /no/such.pem", {}, "--ssl_certfile"),
        ("--model tiny -fw base", {}, "Two models"),
        ("-b torch -trt engines", {}, "-trt names TensorRT engines"),
        ("--api_key_file /no/such", {}, "--api_key_file cannot be read"),
        ("--port TAKEN", {"WHISPER_LIVE_API_KEY": ""}, "WHISPER_LIVE_API_KEY is empty"),
        ("--port TAKEN", {"WHISPER_LIVE_KEYS_FILE": " "}, "WHISPER_LIVE_KEYS_FILE is empty"),
        ("--port TAKEN --api_key=", {}, "not empty"),
        ("--port TAKEN", {}, "Cannot listen on 127.0.0.1"),
    ],
)
def test_a_bad_flag_gets_one_line_that_names_the_cause(flags, environment, cause, capsys, monkeypatch):
    monkeypatch.setattr(serve, "configure_logging", lambda *arguments: None)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        try:
            status = main(["serve", *flags.replace("TAKEN", str(taken.getsockname()[1])).split()])
        except SystemExit as stop:
            status = stop.code
    [line] = capsys.readouterr().err.splitlines()
    assert (bool(status), cause in line) == (True, True), line


def test_a_clients_text_cannot_forge_a_log_line():
    record = logging.LogRecord("x", logging.INFO, "", 0, "model %s", ("a\nERROR: \x1b[2J",), None)
    for formatter in LOG_FORMATS.values():
        assert formatter().format(record).isprintable()


def test_the_manual_lists_every_option():
    assert options_table.PAGE.read_text() == options_table.updated_page(), options_table.__doc__
