"""What the tests of the adapters share."""

import re

import numpy as np
import soundfile
import soxr

from tests.servers import ROOT
from tests.support import recordings, sample, silence, wer, words
from whisper_live.audio import SAMPLE_RATE, to_samples
from whisper_live.engine.scheduler import Scheduler
from whisper_live.errors import ModelError
from whisper_live.protocols.base import ConnectionInfo, Opened

SENTENCE = sample("sentence")
THANKS = sample("thanks")
KEY = "dummy"


def pcm(audio, rate=SAMPLE_RATE):
    return (soxr.resample(audio, SAMPLE_RATE, rate).clip(-1, 1) * 32767).astype("<i2").tobytes()


def pieces(data, size=4800):
    return [data[at : at + size] for at in range(0, len(data), size)]


def two_turns():
    return np.concatenate([silence(0.5), SENTENCE.audio, silence(1.5), THANKS.audio, silence(1.5)])


def says(text, reference):
    """Near enough for whisper-tiny on any backend."""
    return wer(reference, text) <= 0.25


def real_speech(seconds=10.4):
    """The start of a real recording, and a check of its transcript."""
    recording = recordings("read/clean")[0]

    def is_right(text):
        count = len(words(text))
        return count >= 2 * seconds and says(text, " ".join(words(recording.text)[:count]))

    return recording.audio[: to_samples(seconds)], is_right


def run_example(heading, folder, capsys, monkeypatch, port, default_port=9090):
    """Run the first Python block under a heading of the docs, beside a speech.wav, and return what it prints."""
    page = (ROOT / "docs" / "adapters.md").read_text()
    code = re.search(rf"^## {heading}\n.*?```python\n(.*?)```", page, re.S | re.M)[1]
    assert f"{default_port}" in code
    assert "127.0.0.1" in code
    soundfile.write(folder / "speech.wav", SENTENCE.audio, SAMPLE_RATE)
    monkeypatch.chdir(folder)
    exec(code.replace(str(default_port), str(port)), {})
    return capsys.readouterr().out


def break_the_model(monkeypatch):
    monkeypatch.setattr(Scheduler, "put", lambda self, ticket: ticket.answer(ticket, ModelError("the model broke")))


def started(protocol, query=(), first_message=None):
    """A protocol with no connection, after its first Setup has taken effect."""
    instance = protocol(ConnectionInfo(query=tuple(dict(query).items())))
    commands = [*instance.start(), *(instance.receive(first_message) if first_message else ())]
    list(instance.opened(Opened(commands[0].options, "tiny", "test")))
    return instance


def port_of(url):
    return int(url.rpartition(":")[2])
