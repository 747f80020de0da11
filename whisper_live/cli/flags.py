"""Flags and environment variables, from the fields of a dataclass that were declared with `option`."""

import argparse
from collections.abc import Callable, Collection
from dataclasses import fields
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from whisper_live.cli.environment import AddUp, default_to_environment
from whisper_live.runtime.options import Option, comma_separated

_FIRST_TOPICS = "network", "access", "models", "hardware", "sessions"

T = TypeVar("T")


def add_flags(parser: argparse.ArgumentParser, *classes: Any, only: Collection[str] = ()) -> None:
    """Add a flag for each option of these dataclasses, or for those named in `only`, grouped by their topics."""
    groups = {topic: parser.add_argument_group(topic) for topic in _FIRST_TOPICS}
    actions = []
    for field in (field for each in classes for field in fields(each) if not only or field.name in only):
        if not (option := field.metadata.get("option")):
            continue
        details: dict[str, Any] = {"action": "store_true", "default": field.default, "help": option.help}
        if field.type is not bool:
            details["action"] = AddUp if get_origin(field.type) is tuple else "store"
            details |= {"type": _parser(field.type, option), "metavar": option.metavar, "choices": option.choices}
            if field.default not in (None, ()):
                details["help"] += f" (default: {str(field.default).strip('(,)')})"
        group = groups[option.topic] = groups.get(option.topic) or parser.add_argument_group(option.topic)
        actions.append(group.add_argument(f"--{field.name}", *option.aliases, **details))
    default_to_environment(parser, actions)


def from_flags(kind: type[T], arguments: argparse.Namespace, **derived: Any) -> T:
    """An instance of a dataclass, with the values of the flags that `add_flags` made for it."""
    names = (field.name for field in fields(kind) if "option" in field.metadata)  # type: ignore[arg-type]
    return kind(**{name: getattr(arguments, name) for name in names if name in arguments} | derived)


def _parser(kind: Any, option: Option) -> Callable[[str], Any] | None:
    """How to read a value of this type. A tuple is written as a comma-separated list, but a key may hold a comma."""
    is_list = get_origin(kind) is tuple
    if is_list and option.metavar == "KEY":
        return lambda text: (text,)
    kind = next(iter(get_args(kind)), kind)
    if kind not in (int, float):
        return comma_separated if is_list else None if kind is str else kind
    limits = Annotated[kind, Field(ge=option.least, le=option.most, allow_inf_nan=False)]
    bounds = f"of at least {option.least}" if option.most is None else f"from {option.least} to {option.most}"

    def number(text: str) -> Any:
        try:
            return TypeAdapter(limits).validate_strings(text)
        except ValidationError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number {bounds}") from None

    return (lambda text: tuple(dict.fromkeys(map(number, comma_separated(text) or [text])))) if is_list else number
