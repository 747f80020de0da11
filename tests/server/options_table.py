"""The table of options in docs/server.md. To rewrite it: python -m tests.server.options_table"""

import argparse

from tests.servers import ROOT
from whisper_live.cli import serve

PAGE = ROOT / "docs/server.md"
_HEADER = "| Flag | Effect |\n|---|---|\n"


def updated_page():
    serve.add_arguments(parser := argparse.ArgumentParser(add_help=False))
    rows = []
    for group in (group for group in parser._action_groups if group._group_actions):
        rows.append(f"| **{group.title[0].upper()}{group.title[1:]}** | |\n")
        for action in group._group_actions:
            choices = f"{', '.join(f'`{choice}`' for choice in action.choices)}: " if action.choices else ""
            rows.append(f"| {', '.join(f'`{name}`' for name in action.option_strings)} | {choices}{action.help} |\n")
    return PAGE.read_text().partition(_HEADER)[0] + _HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(updated_page())
