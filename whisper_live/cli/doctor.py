"""Check this machine's backends, GPU, libraries, microphone and cache, and say how to fix each problem.

The exit status is 1 if there is a problem. An optional part that is missing does not count as one.
"""

import argparse
from pathlib import Path

from whisper_live.cli.doctor_checks import Finding, Verdict, findings
from whisper_live.cli.environment import default_to_environment
from whisper_live.protocols.transcripts import printable
from whisper_live.whisper.cache import DEFAULT_CACHE_PATH


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cache = parser.add_argument(
        "--cache_path", "-c", type=Path, default=DEFAULT_CACHE_PATH, metavar="FOLDER", help="as for `serve`"
    )
    default_to_environment(parser, [cache])


def run(arguments: argparse.Namespace) -> int:
    problems = 0
    for finding in findings(arguments.cache_path):
        print(_lines(finding), flush=True)  # Flush, because a broken native library may crash the next check.
        problems += finding.verdict is Verdict.PROBLEM
    print(f"\n{problems or 'No'} problem{'' if problems == 1 else 's'} found")
    return int(problems > 0)


def _lines(finding: Finding) -> str:
    line = f"{finding.verdict.value:8} {finding.subject:15} {printable(finding.detail)}"
    return f"{line}\n{'':24} {finding.fix}" if finding.fix else line
