"""How the commands combine flags that are repeated, and the WHISPER_LIVE_* variables that stand in for flags."""

import argparse
import os
from collections.abc import Iterable
from typing import Any

from whisper_live.errors import OptionError

PREFIX = "WHISPER_LIVE_"
_ADDED_TO_VARIABLE = ("redact",)
"""These flags add to their variable. Replacing it would show what the machine's operator meant to hide."""
_SWITCH_VALUES = dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True) | dict.fromkeys(
    ["0", "false", "f", "no", "n", "off"], False
)
"""What the variable of a flag with no value may hold."""


class AddUp(argparse.Action):
    """Collects the values of a repeated list flag. They replace its default, which may come from the environment."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest)
        if earlier is self.default and self.dest not in _ADDED_TO_VARIABLE:
            earlier = ()
        setattr(namespace, self.dest, tuple(dict.fromkeys([*earlier, *values])))


def default_to_environment(parser: argparse.ArgumentParser, actions: Iterable[argparse.Action]) -> None:
    """Let the variable WHISPER_LIVE_NAME stand in for each flag --name that is not given."""
    for action in actions:
        variable = PREFIX + next(flag for flag in action.option_strings if flag.startswith("--"))[2:].upper()
        if not (text := os.environ.get(variable, "").strip()):
            continue
        parse: Any = action.type or str
        try:
            value = _switch_value(action, text) if action.nargs == 0 else parse(text)
        except (ValueError, argparse.ArgumentTypeError) as error:
            raise OptionError(f"{variable}: {error}") from None
        if action.choices and value not in action.choices:
            raise OptionError(f"{variable} must be one of {', '.join(action.choices)}")
        parser.set_defaults(**{action.dest: value})


def _switch_value(action: argparse.Action, text: str) -> bool:
    if (is_on := _SWITCH_VALUES.get(text.lower())) is None:
        raise ValueError("it must be true or false")
    return is_on == bool(action.const)
