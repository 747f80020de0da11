"""What a session gives up when the model cannot keep up. Partials thin out by themselves; words are never given up."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DecodeBudget:
    early_finals: bool
    """Whether a final starts when a pause begins, at the risk that the speech goes on."""
    max_beam_size: int
    max_context_s: float


BUDGETS = (
    DecodeBudget(early_finals=True, max_beam_size=5, max_context_s=30),
    DecodeBudget(early_finals=False, max_beam_size=5, max_context_s=30),
    DecodeBudget(early_finals=False, max_beam_size=5, max_context_s=4),
    DecodeBudget(early_finals=False, max_beam_size=1, max_context_s=0),
)
"""By load level."""
