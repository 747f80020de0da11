"""What the tests of deployments share."""

import itertools

import jiwer
import pytest

from tests.deploy.replicas import isolation
from tests.support import sample


def isolated(*command):
    """The command line that runs `command` with no network but loopback. Skips the test if this system cannot."""
    if reason := isolation.obstacle():
        pytest.skip(f"no network namespace can be made here: {reason}")
    return isolation.isolated(*command)


def endless_scripts():
    return [itertools.cycle([sample("story"), sample("sentence")]) for _ in range(2)]


def assert_whole(speakers):
    """No word is lost or doubled. The smallest model may mishear some."""
    for speaker in speakers:
        errors = speaker.errors()
        assert (errors.deletions, errors.insertions) == (0, 0), jiwer.visualize_alignment(errors)
        assert errors.wer < 0.15, speaker.text
