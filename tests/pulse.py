"""A PulseAudio server of a test's own, whose devices are null sinks. It touches no real device."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest

from tests.servers import until


class Pulse:
    """`environment` leads a child process to this server. What is played into the sink `room` reaches the default
    source `microphone`, which is called "USB Microphone". The default sink is `speakers`."""

    def __init__(self, folder, server):
        self.kill = server.kill
        self.environment = os.environ | {"PULSE_SERVER": f"unix:{folder}/socket", "PULSE_COOKIE": f"{folder}/cookie"}

    def control(self, *command):
        """Run pactl, and return what it prints."""
        done = subprocess.run(["pactl", *command], env=self.environment, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def add_sink(self, name, description, channels=1):
        """Return the module's number, with which `control("unload-module", number)` unplugs the device."""
        settings = f"sink_name={name} rate=16000 channels={channels} norewinds=1"
        properties = f"sink_properties=\"device.description='{description}'\""
        return self.control("load-module", "module-null-sink", settings, properties)

    def add_microphone(self, name, description, sink):
        properties = f"source_properties=\"device.description='{description}'\""
        return self.control(
            "load-module", "module-remap-source", f"source_name={name} master={sink}.monitor", properties
        )

    def play(self, sink, audio):
        """Play 16 kHz audio, with a column for each channel if it has several, and return at its end."""
        channels = 1 if audio.ndim == 1 else audio.shape[1]
        command = f"pacat --device={sink} --format=float32le --rate=16000 --channels={channels} --latency-msec=2000"
        subprocess.run(command.split(), input=audio.astype(np.float32).tobytes(), env=self.environment, check=True)


@contextmanager
def pulse_server():
    if not shutil.which("pulseaudio") or not shutil.which("pactl"):
        pytest.skip("no PulseAudio")
    with tempfile.TemporaryDirectory() as folder:  # The path of a socket must be short, and pytest's are not.
        command = [
            *["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", "--realtime=no", "--high-priority=no"],
            f"--load=module-native-protocol-unix socket={folder}/socket auth-anonymous=1 auth-cookie-enabled=0",
        ]
        private = dict.fromkeys(["HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"], folder) | {"PATH": os.environ["PATH"]}
        private["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={folder}/no-bus"
        with subprocess.Popen(command, env=private, stderr=subprocess.DEVNULL) as server:
            try:
                until(lambda: "socket" in os.listdir(folder))  # noqa: PTH208
                pulse = Pulse(folder, server)
                pulse.add_sink("speakers", "Built-in Speakers")
                pulse.add_sink("room", "The Room")
                pulse.add_microphone("microphone", "USB Microphone", "room")
                pulse.control("set-default-sink", "speakers")
                pulse.control("set-default-source", "microphone")
                yield pulse
            finally:
                server.kill()
