"""WhisperLive's client script. See docs/clients.md."""

import sys

from whisper_live.cli import whisperlive_client
from whisper_live.cli.main import run_command

if __name__ == "__main__":
    sys.exit(run_command(whisperlive_client, "run_client.py", sys.argv[1:]))
