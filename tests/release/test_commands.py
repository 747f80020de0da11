"""The flags that a release's `--help` shows keep their values and their defaults."""

import json

from tests.release import helps
from tests.servers import ROOT

CHANGED_ON_PURPOSE = ("--retry_seconds",)
"""Flags whose change has its upgrade step in CHANGELOG.md."""


def test_flags(release):
    released, today = json.loads(release.run(helps.__file__)), helps.all_flags()
    assert released["serve"]["--port"] == {"takes_value": True, "choices": None, "default": "9090"}
    broken = []
    for program, flags in released.items():
        for flag, then in flags.items():
            now = today[program].get(flag)
            kept = now and now["takes_value"] == then["takes_value"] and then["default"] in (None, now["default"])
            if not kept or (now["choices"] and not {*(then["choices"] or ())} <= {*now["choices"]}):
                broken += [f"{program} {flag}: was {then}, is {now}"] * (flag not in CHANGED_ON_PURPOSE)
    assert not broken, "\n".join(broken)


def test_the_changelog_names_what_changed():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert [flag for flag in CHANGED_ON_PURPOSE if f"`{flag}`" not in changelog] == []
