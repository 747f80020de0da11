"""Fitting a client's wishes to what the model can do."""

from dataclasses import replace

from whisper_live.session.events import Notice
from whisper_live.session.options import SessionOptions
from whisper_live.whisper.languages import LANGUAGE_NAMES
from whisper_live.whisper.recognizer import Capabilities


def fit(options: SessionOptions, capabilities: Capabilities, model: str) -> tuple[SessionOptions, list[Notice]]:
    """The options that will hold, and a warning for each that cannot."""
    warnings = []
    if unknown := [code for code in options.languages if code not in capabilities.languages]:
        only = "; it only knows English" if len(capabilities.languages) == 1 else ""
        warnings.append(
            f"The model {model} does not know {', '.join(LANGUAGE_NAMES[code].title() for code in unknown)}{only}"
        )
        options = replace(options, languages=tuple(code for code in options.languages if code not in unknown))
    if options.translate and not capabilities.translates:
        warnings.append(f"The model {model} cannot translate, so it transcribes. Models up to large-v3 without .en can")
        options = replace(options, translate=False)
    if options.word_times and not capabilities.word_times:
        warnings.append(f"The model {model} gives no word times, since it names no alignment heads")
        options = replace(options, word_times=False)
    return options, [Notice(warning) for warning in warnings]
