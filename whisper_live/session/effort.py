from whisper_live.session.planner import BUDGETS

__all__ = ["BUDGETS"]
