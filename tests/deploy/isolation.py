"""Namespaces with only loopback: Ray's defaults look for outside hosts, and an offline machine has none."""

import socket
import subprocess
from functools import cache

import pytest

# In a process namespace of its own, nothing outlives the command.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_WITH_LOOPBACK = ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && "$@"', "sh"]


def isolated(*command):
    """The command line that runs `command` in there. Skips the test if this system cannot."""
    if reason := _obstacle():
        pytest.skip(f"no network namespace is to be had: {reason}")
    return [*_UNSHARE, *_WITH_LOOPBACK, *map(str, command)]


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@cache
def _obstacle():
    try:
        trial = subprocess.run([*_UNSHARE, *_WITH_LOOPBACK, "true"], capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return trial.returncode and (trial.stderr.strip() or "unshare failed")
