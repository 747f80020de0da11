"""Fitting a client's wishes to what the model can do."""

from dataclasses import replace

from whisper_live.decoding.languages import LANGUAGE_NAMES
from whisper_live.decoding.recognizer import Traits
from whisper_live.streaming.events import Notice
from whisper_live.streaming.options import SessionOptions


def fit(options: SessionOptions, traits: Traits, model: str) -> tuple[SessionOptions, list[Notice]]:
    """The options that will hold, and a warning for each that cannot."""
    warnings = []
    if unknown := [code for code in options.languages if code not in traits.languages]:
        only = "; it only knows English" if len(traits.languages) == 1 else ""
        warnings.append(
            f"The model {model} does not know {', '.join(LANGUAGE_NAMES[code].title() for code in unknown)}{only}"
        )
        options = replace(options, languages=tuple(code for code in options.languages if code not in unknown))
    if options.translate and not traits.translates:
        warnings.append(f"The model {model} cannot translate, so it transcribes. Models up to large-v3 without .en can")
        options = replace(options, translate=False)
    if options.word_times and not traits.word_times:
        warnings.append(f"The model {model} gives no word times, since it names no alignment heads")
        options = replace(options, word_times=False)
    return options, [Notice(warning) for warning in warnings]
