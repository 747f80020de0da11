"""These tests hold today's code to what the manuals of earlier releases show, and open what those releases stored.

No weights and no copies of manuals are committed. Instead each release is unpacked from git, and writes its own files,
from a very small random checkpoint where it needs a model. For a new release, add its commit to `COMMITS`, and what
its manual newly shows to the tables of the tests.
"""

import io
import os
import re
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.release.stored import small_checkpoint  # noqa: F401

COMMITS = {"0.1.0": "0079837", "0.2.0": "6933e85"}
PAGES_FOR_DEVELOPERS = "architecture.md", "benchmarks.md"


@dataclass(frozen=True)
class Release:
    version: str
    folder: Path

    @property
    def environment(self):
        return os.environ | {"PYTHONPATH": str(self.folder)}

    @property
    def manual(self):
        pages = self.folder / "README.md", *sorted((self.folder / "docs").rglob("*.md"))
        return "\n".join(page.read_text() for page in pages if page.name not in PAGES_FOR_DEVELOPERS)

    def code_blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.manual, re.DOTALL | re.MULTILINE)

    def run(self, *arguments):
        """Run `python ARGUMENTS...` on the released source tree, and return its standard output."""
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Every release, by its version."""
    found = {version: Release(version, tmp_path_factory.mktemp("release")) for version in COMMITS}
    for version, commit in COMMITS.items():
        archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[2], capture_output=True)
        assert archive.returncode == 0, f"These tests need a full clone: {archive.stderr.decode()}"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(found[version].folder, filter="data")
    return found


@pytest.fixture(scope="module", params=COMMITS)
def release(request, releases):
    return releases[request.param]
