"""The same as `whisper-live serve`."""

import sys

from whisper_live.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["serve", *sys.argv[1:]]))
