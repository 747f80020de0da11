"""These tests hold today's code to what the manuals of earlier releases show, and open what those releases stored.

No weights and no copies of manuals are committed. Instead each release is unpacked from git, and writes its own files,
from a very small random checkpoint where it needs a model. For a new release, add its commit to `COMMITS`, and what
its manual newly shows to the tables of the tests.
"""

import pytest

from tests.release.stored import COMMITS, Release, small_checkpoint  # noqa: F401


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Every release, by its version."""
    return {version: Release.unpack(version, tmp_path_factory.mktemp("release")) for version in COMMITS}


@pytest.fixture(scope="module", params=COMMITS)
def release(request, releases):
    return releases[request.param]
