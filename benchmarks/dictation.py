"""The time from the key's release to the last character in a real text field.

    python -m benchmarks.dictation --model base --language en

It needs PulseAudio, Xvfb and xdotool. The test letter is played into a null sink, first phrase by phrase and then
whole. Each time, the key is released as the playing ends, so all of the last words are still to be decoded.
"""

import argparse
import json
import os
import time

import numpy as np
import psutil
import soundfile
from Xlib import XK, X
from Xlib.display import Display

from tests.dictation.desktop import LETTER, dictating, x11_desktop
from tests.harness import process_server, until
from tests.pulse import pulse_server
from whisper_live.audio import SAMPLE_RATE

QUIET_S = 1.0
"""The last character is the one after which the field has not changed for this long."""


def phrases(letter):
    """The parts of the letter between its pauses, which are digital silence."""
    sounding = np.flatnonzero(letter)
    runs = np.split(sounding, np.flatnonzero(np.diff(sounding) > SAMPLE_RATE) + 1)
    return [letter[run[0] : run[-1]] for run in runs]


def dictate(audio, desktop, pulse, process, server):
    def server_cpu_s():
        return sum(psutil.Process(server.process.pid).cpu_times()[:2])

    keyboard = Display(desktop.environment["DISPLAY"])  # xdotool would add the time that it takes to start.

    def key(action):
        keyboard.xtest_fake_input(action, keyboard.keysym_to_keycode(XK.XK_F9))
        keyboard.sync()

    def seconds_until_note(note, action):
        process.notes.clear()
        started = time.monotonic()
        key(action)
        while note not in "".join(process.notes):
            time.sleep(0.002)
        return started, round(time.monotonic() - started, 3)

    _, opening_s = seconds_until_note("Listening", X.KeyPress)
    pulse.play("room", audio)
    cpu_before_s = server_cpu_s()
    released, closing_s = seconds_until_note("closed", X.KeyRelease)
    until(lambda: released < desktop.changes[-1][0] < time.monotonic() - QUIET_S)
    times = [round(at - released, 3) for at, _ in desktop.changes if at > released]
    result = {"audio_s": round(len(audio) / SAMPLE_RATE, 1), "press_to_microphone_open_s": opening_s}
    result |= {"microphone_closed_s": closing_s, "first_character_s": times[0], "last_character_s": times[-1]}
    print(
        json.dumps(result | {"server_cpu_s": round(server_cpu_s() - cpu_before_s, 2), "text": desktop.text}), flush=True
    )
    desktop.clear()
    return times[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="base")
    parser.add_argument("--language", default="auto")
    arguments = parser.parse_args()
    letter = soundfile.read(LETTER)[0]
    with x11_desktop() as desktop, pulse_server() as pulse, process_server("--model", arguments.model) as server:
        environment = pulse.environment | desktop.environment
        with dictating(environment, "--url", server.url, "--language", arguments.language) as process:
            times = [dictate(audio, desktop, pulse, process, server) for audio in [*phrases(letter), letter]]
    print(json.dumps({"cores": os.cpu_count(), "median_s": float(np.median(times)), "longest_s": max(times)}))


if __name__ == "__main__":
    main()
