"""Check this machine, and the configuration that `serve` would use on it, and say how to fix each problem.

It takes the flags and environment variables of `serve`. It downloads, converts and loads no model.
The exit status is 1 if there is a problem. What is missing or broken but would not be used does not count as one.
"""

import argparse

from whisper_live.cli import serve
from whisper_live.cli.doctor_checks import Finding, Verdict, findings
from whisper_live.transcripts import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    serve.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    problems = 0
    for finding in findings(serve.settings_from(arguments)):
        print(_lines(finding), flush=True)  # Flush, because a broken native library may crash the next check.
        problems += finding.verdict is Verdict.PROBLEM
    print(f"\n{problems or 'No'} problem{'' if problems == 1 else 's'} found")
    return int(problems > 0)


def _lines(finding: Finding) -> str:
    line = f"{finding.verdict.value:8} {finding.subject:15} {printable(finding.detail)}"
    return f"{line}\n{'':24} {finding.fix}" if finding.fix else line
