"""What docker/Dockerfile says, for tests that carry it out without a container engine."""

import shutil

from tests.servers import ROOT


def instructions(target):
    """Each instruction's name and arguments, those of the stages that the target is built on first."""
    stages = {}
    for line in (ROOT / "docker/Dockerfile").read_text().replace("\\\n", " ").splitlines():
        name, _, arguments = line.partition(" ")
        if name == "FROM":
            base, _, stage = arguments.split()
            stages[stage] = steps = list(stages.get(base, []))
        elif name.isupper():
            steps.append((name, arguments))
    return stages[target]


def copy_context(folder):
    """The files that .dockerignore lets through."""
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            source, copy = ROOT / line[1:], folder / line[1:]
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, copy)
