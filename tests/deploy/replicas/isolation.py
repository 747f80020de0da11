"""Network namespaces with only loopback. They keep Ray from contacting outside hosts, and imitate being offline."""

import socket
import subprocess
from functools import cache

# In a process namespace of its own, nothing outlives the command.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_WITH_LOOPBACK = ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && "$@"', "sh"]


def isolated(*command):
    """The command line that runs `command` in such a namespace."""
    return [*_UNSHARE, *_WITH_LOOPBACK, *map(str, command)]


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@cache
def obstacle():
    """Why this system cannot make such a namespace, or something false if it can."""
    try:
        trial = subprocess.run([*_UNSHARE, *_WITH_LOOPBACK, "true"], capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return trial.returncode and (trial.stderr.strip() or "unshare failed")
