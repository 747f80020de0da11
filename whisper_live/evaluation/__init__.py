"""Scores a model's text against a transcript. `whisper-live evaluate` and the benchmarks use it."""

from whisper_live.evaluation.chance import interval, p_value
from whisper_live.evaluation.scoring import UNITS, Diff, Unit, diff_of, error_rate

__all__ = ["UNITS", "Diff", "Unit", "diff_of", "error_rate", "interval", "p_value"]
