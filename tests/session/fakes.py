"""Speech that a test can read back exactly: word N is a run of samples of value N, and silence is zeros."""

from dataclasses import replace

import numpy as np

from whisper_live.audio import to_samples
from whisper_live.audio.vad import FRAME_SAMPLES
from whisper_live.recognition.requests import Capabilities, Hypothesis, Word
from whisper_live.recognition.rules import Rules
from whisper_live.session.events import Final
from whisper_live.session.options import SessionOptions
from whisper_live.session.session import Session

CAPABILITIES = Capabilities("fake", "cpu", frozenset({"en", "fr"}), translates=True, checks_drafts=True)


def speak(*parts):
    """Audio and its text. An int is that many words of 0.3 s, and a float is a pause of that many seconds."""
    pieces, count = [], 0
    for part in parts:
        if isinstance(part, int):
            pieces.append(np.repeat(np.arange(count + 1, count + part + 1), to_samples(0.3)))
            count += part
        else:
            pieces.append(np.zeros(to_samples(part)))
    return np.concatenate(pieces).astype(np.float32), "".join(f" w{n}" for n in range(1, count + 1))


def hear(request, language="en", probability=1.0):
    """A perfect model: every word that is in the audio at all, and not in the prefix."""
    starts = np.flatnonzero(np.diff(request.samples, prepend=-1))
    values, lengths = request.samples[starts], np.diff(starts, append=len(request.samples))
    known = request.prefix.lower().replace(".", "").split()
    words = tuple(
        Word(f" w{value:.0f}", int(start), int(start + length), 1.0)
        for value, start, length in zip(values, starts, lengths, strict=True)
        if value and f"w{value:.0f}" not in known
    )
    text, tokens = "".join(word.text for word in words), tuple(int(word.text[2:]) for word in words)
    return Hypothesis(text, tokens, words if request.word_times else (), language, probability)


def punctuate(request):
    """The perfect model, with a sentence end after every seventh word."""
    words = tuple(
        replace(word, text={0: f"{word.text}.", 1: word.text.upper()}.get(int(word.text[2:]) % 7, word.text))
        for word in hear(replace(request, word_times=True)).words
    )
    text = "".join(word.text for word in words)
    return Hypothesis(text, (), words if request.word_times else (), full_stop_probability=float(text.endswith(".")))


class Rig:
    """Drives a session as the server does, on a clock of its own."""

    def __init__(self, capabilities=CAPABILITIES, without=(), probabilities=None, **options):
        """`probabilities` has one for each frame. By default the detector is sure of every frame with any sound."""
        self._probabilities = probabilities
        self.fired = []
        rules = Rules(frozenset(without), self.fired.append)
        self.session = Session(SessionOptions(**{"languages": ("en",)} | options), capabilities, rules)
        self.events, self.running, self.asked = [], [], []
        self.now_s = 0.0
        self.load_level = 0
        self._unscored = np.zeros(0, np.float32)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def text(self):
        return "".join(final.segment.text for final in self.of(Final))

    def advance(self, unstarted=()):
        wanted, events = self.session.step(self.load_level, unstarted=unstarted)
        self.asked += [request for request in wanted if request not in self.running]
        self.running = wanted
        self.events += events

    def feed(self, samples, speed=1.0):
        signal = np.concatenate([self._unscored, samples])
        whole = len(signal) - len(signal) % FRAME_SAMPLES
        self._unscored = signal[whole:]
        self.now_s += len(samples) / to_samples(speed)
        scores = signal[:whole].reshape(-1, FRAME_SAMPLES).any(axis=1).astype(np.float32)
        if self._probabilities is not None:
            scores, self._probabilities = np.split(self._probabilities, [len(scores)])
        self.session.feed(samples, scores, self.now_s)
        self.session.listening(self.now_s)
        self.advance()

    def answer(self, model=hear):
        while self.running:
            self.session.resolve(self.running[0], model(self.running[0]))
            self.advance()

    def play(self, audio, model=hear, speed=1.0):
        """In frames of 0.1 s, with a model that answers at once, or never if it is None."""
        for at in range(0, len(audio), 1600):
            self.feed(audio[at : at + 1600], speed)
            if model:
                self.answer(model)

    def finish(self, model=hear):
        self.session.end()
        self.advance()
        self.answer(model)
        assert self.session.done
