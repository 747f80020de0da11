"""Print each word of the microphone once, as soon as it can no longer change. This needs no server.

python examples/committed_words.py
"""

import argparse
from contextlib import suppress

import whisper_live
from whisper_live.client import Final, Microphone, Partial

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="base")
arguments = parser.parse_args()

printed = 0  # How many characters of the current segment are on the screen.
with suppress(KeyboardInterrupt), whisper_live.Model(arguments.model) as model, Microphone() as microphone:
    for event in model.stream(microphone):
        match event:
            case Partial(segment, committed=committed):
                print(segment.text[printed:committed], end="", flush=True)
                printed = committed
            case Final(segment):
                print(segment.text[printed:])
                printed = 0
