"""Every rule has a place in the code, in the manual and in the metrics."""

import re
from pathlib import Path

from whisper_live.engine.metrics import PassMetrics
from whisper_live.models.whisper.attempts import CHECKS, RETRIES
from whisper_live.recognition.rules import Rule

ROOT = Path(__file__).parents[3]


def test_the_manual_has_one_row_for_each_rule():
    section = (ROOT / "docs/architecture.md").read_text("utf-8").split("\n## Rules\n")[1].split("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == sorted(Rule)


def test_every_rule_is_used_and_every_fault_has_retries():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "whisper_live").rglob("*.py"))
    assert set(re.findall(r"\bRule\.([A-Z_]+)\b", source)) == set(Rule.__members__)
    assert CHECKS.keys() == RETRIES.keys()


def test_each_counter_starts_at_zero_and_counts_its_own_rule():
    metrics = PassMetrics()
    metrics.rules.fire(Rule.ECHO)
    counts = {rule: metrics.registry.get_sample_value("whisperlive_rules_fired_total", {"rule": rule}) for rule in Rule}
    assert counts == dict.fromkeys(Rule, 0) | {Rule.ECHO: 1}
