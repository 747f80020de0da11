"""Type what you say at the cursor of any application. Hold the key while you speak, or tap it to start and to stop.

whisper-live dictate --language en
whisper-live dictate --toggle        # from a shortcut of the desktop, while the first command runs
"""

import argparse
import sys

from whisper_live.dictation.toggle import send_toggle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--toggle", action="store_true", help="start or stop a dictation in the running `dictate`")
    # The rest takes most of a second to import, and the first word would be spoken by then.
    if "--toggle" not in sys.argv:
        from whisper_live.cli import dictation

        dictation.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.toggle:
        send_toggle()
        return 0
    from whisper_live.cli import dictation

    return dictation.run(arguments)
