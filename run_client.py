"""WhisperLive's client script. See docs/whisperlive.md."""

import sys

from whisper_live.cli.main import run_command
from whisper_live.compat import run_client

if __name__ == "__main__":
    sys.exit(run_command(run_client, "run_client.py", sys.argv[1:]))
