"""Describes the commands and the Python API as a flat dictionary of facts. See `record_surface.py`."""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import os
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

COMMANDS = "serve", "listen", "transcribe", "bench", "build-engine", "download", "doctor", "ray"
TRIAL_VALUES = "0", "1", "0.001", "0.5", "65535", "100000", "0,1", "word", "a, b", "en,French", "out.srt", "out.JSON"
SWITCH_VALUES = "1", "true", "yes", "ON", "0", "False", "no", "off", " "
MODULES = "whisper_live.client", "whisper_live.server", "whisper_live.backends.tensorrt"
ERRORS = "WhisperLiveError", "OptionError", "AudioError", "ModelError"
SPECIAL_METHODS = re.compile(r"__(init|call|a?iter|a?enter|a?exit)__")
INSTANCE_ATTRIBUTES = {
    "AudioFile": ["duration_seconds", "live", "warnings", "name"],
    "Microphone": ["name"],
    "TranscriptionClient": ["client"],
    "TranscriptionTeeClient": ["clients"],
    "Client": ["transcript", "last_segment", "language", "recording", "waiting", "server_error"],
    "StreamingTranscriptionClient": ["transcript", "last_partial", "last_segment"],
    "TensorRTModelRepository": ["gpu_id", "default_num_contexts"],
}


def plain(value):
    """The value as JSON can hold it."""
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    if isinstance(value, Path):
        return str(value)
    if dataclasses.is_dataclass(value):
        return f"a {type(value).__name__}"
    return value if isinstance(value, str | int | float | None) else re.sub(r" at 0x\w+", "", repr(value))


class _ParserBuiltError(BaseException):
    """Carries a command's parser out, before the command does anything."""


def _parser_of(program, **variables):
    """Run a command or script as far as the parsing of its flags, with only these WHISPER_LIVE_ variables set."""
    parse = argparse.ArgumentParser.parse_known_args

    def intercept(parser, *arguments, **options):
        if parser._subparsers or not parser._actions[1:]:  # It only chooses the command.
            return parse(parser, *arguments, **options)
        raise _ParserBuiltError(parser)

    environment = {name: value for name, value in os.environ.items() if not name.startswith("WHISPER_LIVE_")}
    script = Path(importlib.import_module("whisper_live").__file__).parent.parent / program
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", intercept),
        mock.patch.object(sys, "argv", ["whisper-live", program] if program in COMMANDS else [program]),
        mock.patch.dict(os.environ, environment | variables, clear=True),
    ):
        try:
            if program in COMMANDS:
                runpy.run_module("whisper_live", run_name="__main__")
            else:
                runpy.run_path(str(script), run_name="__main__")
        except _ParserBuiltError as built:
            return built.args[0]
    raise AssertionError(f"{program} parsed no flags")


def _parsed(parser, action, *words):
    """The value that these words give to one flag. Raises SystemExit if they are refused."""
    required = ["x" for other in parser._actions if not other.option_strings and other.required]
    with contextlib.redirect_stderr(None), mock.patch.object(parser, "error", side_effect=SystemExit):
        return plain(getattr(parser.parse_args([*required, *words]), action.dest))


def command_facts(program):
    parser = _parser_of(program)
    flags = [action for action in parser._actions if action.option_strings and action.dest != "help"]
    positional = [action for action in parser._actions if not action.option_strings]
    facts = {
        "required arguments": sum(action.nargs not in ("?", "*") for action in positional),
        "required flags": [action.option_strings[0] for action in flags if action.required],
    }
    for position, action in enumerate(positional, 1):
        facts[f"argument {position} exists"] = True
        if action.nargs in ("+", "*"):
            facts[f"argument {position} can be repeated"] = True
    variables = {}
    for action in flags:
        names = sorted(action.option_strings, key=lambda name: not name.startswith("--"))
        default = _parsed(parser, action)
        for name in names:
            facts[f"{name} default"] = default
            facts[f"{name} number of values"] = action.nargs
        accepted = []
        is_text = action.type in (None, Path)
        for text in () if action.nargs == 0 else action.choices or (["word"] if is_text else TRIAL_VALUES):
            with contextlib.suppress(SystemExit):
                value = _parsed(parser, action, names[0], text)
                facts |= {f"{name} {text}": _parsed(parser, action, name, text) for name in names}
                accepted += [text] * (value != default)
        if action.nargs == 0:
            facts |= {name: _parsed(parser, action, name) for name in names}
        variable = "WHISPER_LIVE_" + names[0].lstrip("-").replace("-", "_").upper()
        variables[variable] = action, default, SWITCH_VALUES if action.nargs == 0 else accepted[:1]

    # All variables are set at once, since a parser takes a while to build.
    for turn in range(len(SWITCH_VALUES)):
        texts = {variable: values[turn] for variable, (_, _, values) in variables.items() if values[turn:]}
        parser = _parser_of(program, **texts)
        for variable, text in texts.items():
            action, default, _ = variables[variable]
            if (value := _parsed(parser, action)) != default or (action.nargs == 0 and program in ("serve", "ray")):
                facts[f"{variable}={text}"] = value
    return facts


def _signature_facts(name, function):
    parameters = list(inspect.signature(function).parameters.values())
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    facts = {
        f"{name} is async": inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function),
        f"{name} is callable": True,
    }
    if re.search(r"__a?exit__", name):
        return facts
    facts[f"{name} requires"] = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    for position, parameter in enumerate(parameters):
        if parameter.kind in variadic:
            facts[f"{name} takes any {parameter.kind.description}"] = True
            continue
        facts[f"{name}({parameter.name}) default"] = plain(parameter.default)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            facts[f"{name}({parameter.name}) position"] = position
    return facts


def _class_facts(name, kind):
    facts = {f"{name} is a {base.__name__}": True for base in kind.__mro__[1:] if issubclass(base, Exception)}
    for member, value in inspect.getmembers(kind):
        if member.startswith("_") and not SPECIAL_METHODS.fullmatch(member):
            continue
        if inspect.isfunction(value):
            facts |= _signature_facts(f"{name}.{member}", value)
        elif not member.startswith("_") and not hasattr(Exception, member):
            facts[f"{name}.{member} exists"] = True
    if dataclasses.is_dataclass(kind):
        facts |= {f"{name}.{field.name} exists": True for field in dataclasses.fields(kind)}
        facts |= {f"{name} matches {field} at": at for at, field in enumerate(kind.__match_args__)}
    # An instance needs a server, a microphone or a GPU, so look for the assignment in the methods' code.
    methods = [value for base in kind.__mro__ for value in vars(base).values() if inspect.isfunction(value)]
    used = {word for method in methods for word in inspect.unwrap(method).__code__.co_names}
    return facts | {f"{name}.{member} exists": True for member in INSTANCE_ATTRIBUTES.get(name, ()) if member in used}


def python_facts():
    errors = importlib.import_module("whisper_live.errors")
    public = {("whisper_live.errors", name): getattr(errors, name) for name in ERRORS}
    for module in map(importlib.import_module, MODULES):
        public |= {(module.__name__, name): getattr(module, name) for name in module.__all__}
    facts = {}
    for (module, name), value in public.items():
        facts[f"{module}.{name} exists"] = True
        if inspect.isclass(value):
            facts |= _class_facts(name, value)
        elif inspect.isfunction(value):
            facts |= _signature_facts(name, value)
        else:
            facts |= {f"{name} includes {member.__name__}": True for member in value.__args__}
    return facts
