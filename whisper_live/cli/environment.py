"""Flags from environment variables."""

import argparse
import os

from whisper_live.errors import OptionError

PREFIX = "WHISPER_LIVE_"
_SWITCH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


def default_to_environment(parser: argparse.ArgumentParser, actions: list[argparse.Action]) -> None:
    """Let WHISPER_LIVE_NAME stand in for each flag --name that is not given."""
    for action in actions:
        variable = PREFIX + action.dest.upper()
        if not (text := os.environ.get(variable, "").strip()):
            continue
        try:
            if action.nargs == 0:
                value: object = _SWITCH[text.lower()]
            else:
                value = action.type(text) if callable(action.type) else text
        except KeyError:
            raise OptionError(f"{variable} must be true or false") from None
        except (ValueError, argparse.ArgumentTypeError) as error:
            raise OptionError(f"{variable}: {error}") from None
        if action.choices and value not in action.choices:
            raise OptionError(f"{variable} must be one of {', '.join(action.choices)}")
        parser.set_defaults(**{action.dest: value})
