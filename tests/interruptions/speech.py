"""Speech whose words are known exactly, and stand-ins for the three networks that listen to it.

A word is a burst of two tones. The high one says which word it is and whether a sentence ends with it. The low one
says who speaks, and in which language. Unlike samples, tones survive resampling, mixing and a change of level.
"""

import random
import re
import time
from dataclasses import dataclass
from itertools import count

import numpy as np

from whisper_live.audio import SAMPLE_RATE, to_samples
from whisper_live.audio.vad import FRAME_SAMPLES as VAD_FRAME_SAMPLES
from whisper_live.audio.workers import Workers
from whisper_live.engine.context import LoadedModel
from whisper_live.enrich.speakers.models import FIRST_FRAME_SAMPLE, FRAME_SAMPLES
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Output
from whisper_live.recognition.requests import Capabilities, Priority

WORD_COUNT = 700
WORD_SAMPLES, GAP_SAMPLES = to_samples(0.32), to_samples(0.04)
FIRST_WORD_HZ, WORD_STEP_HZ = 800, 8
VOICE_HZ = {("en", 0): 200, ("en", 1): 300, ("ja", 0): 400, ("ja", 1): 500}
MARKS = {"en": ",.", "ja": "、。"}
REDACTED = "[REDACTED]"
WORD = re.compile(r"\[REDACTED\]|[A-Za-z]+|\d+|[\u4e00-\u9fff]")


def is_card_group(index):
    return 20 <= index % 45 < 24


def begins_phrase(index):
    """Whether this word and the next are a phrase that gets replaced."""
    return index % 45 in (9, 34)


def is_rare(index):
    """Whether the model needs this word as a hotword. It then writes it in capitals."""
    return index % 15 == 1


class Lexicon:
    """The words by their number. No word is said twice in a script, so a word that comes twice was doubled."""

    def __init__(self, vocabulary):
        tokens = (vocabulary.decode([token]) for token in count(1000))
        english = (text for text in tokens if re.fullmatch(r" (?!expir|end|fu)[a-z]{4,6}ing", text))
        self.spellings = {"en": [], "ja": []}
        for index in range(WORD_COUNT):
            word = f" {4000 + 7 * index}" if is_card_group(index) else next(english)
            self.spellings["en"].append(word)
            self.spellings["ja"].append(word if is_card_group(index) or is_rare(index) else chr(0x6C80 + index))
        self.indices = {word.strip(): at for words in self.spellings.values() for at, word in enumerate(words)}
        self.replacements = {
            f"x{self.spellings['en'][at].strip()}": at for at in range(WORD_COUNT - 1) if begins_phrase(at)
        }
        """The spelling that replaces each phrase, and the number of the phrase's first word."""

    def read(self, word):
        """The numbers of the words that a word of a transcript stands for. An unknown word stands for itself."""
        if (first := self.replacements.get(word.lower())) is not None:
            return [first, first + 1]
        return [] if word == REDACTED else [self.indices.get(word.lower(), word)]


@dataclass(frozen=True)
class Said:
    index: int
    voice: int
    start_sample: int
    ends_sentence: bool


def write_script(draw, overlaps):
    """What two people say in about three minutes. With `overlaps`, one may begin before the other has finished."""
    script, index, voice, free_samples = [], draw.randrange(45), 0, [to_samples(0.5)] * 2
    while is_card_group(index):
        index += 1
    while len(script) < 400:
        at, last = free_samples[voice], index + draw.choice([0, 2, 4, 5, 6, 8, 11, 16])
        while begins_phrase(last) or is_card_group(last + 1):
            last += 1
        for number in range(index, last + 1):
            script.append(Said(number, voice, at, number == last))
            at += WORD_SAMPLES + GAP_SAMPLES + is_card_group(number) * to_samples(draw.choice([0, 0.2, 1.0]))
        index, earliest = last + 1, max(at, *free_samples)
        free_samples = [earliest + to_samples(draw.choice([0.05, 0.2, 0.2, 0.7, 1.3]))] * 2
        if draw.random() < 0.5:
            voice = 1 - voice
            if overlaps and at == earliest and draw.random() < 0.3:
                free_samples[voice] = at - WORD_SAMPLES // 2
    return script


def record(script, language, channels):
    """The audio of a script, as int16 with a column for each channel."""
    audio = np.zeros((script[-1].start_sample + to_samples(5), channels), np.int16)
    phase = 2 * np.pi * np.arange(WORD_SAMPLES) / SAMPLE_RATE
    for said in script:
        word_hz = FIRST_WORD_HZ + WORD_STEP_HZ * (said.index + said.ends_sentence / 2)
        tones = 6000 * np.sin(word_hz * phase) + 3000 * np.sin(VOICE_HZ[language, said.voice] * phase)
        audio[said.start_sample : said.start_sample + WORD_SAMPLES, said.voice % channels] = tones
    return audio


@dataclass(frozen=True)
class Burst:
    """A word in some audio, or as much of it as is there."""

    start: int
    end: int
    index: int
    ends_sentence: bool
    language: str
    voice: int


def bursts(samples):
    loud = np.flatnonzero(np.abs(samples) > max(0.01, 0.2 * np.abs(samples).max(initial=0)))
    found = []
    for run in np.split(loud, np.flatnonzero(np.diff(loud) > GAP_SAMPLES // 4) + 1):
        if len(run) and run[-1] - run[0] >= WORD_SAMPLES // 5:
            spectrum = np.abs(np.fft.rfft(samples[run[0] : run[-1]], SAMPLE_RATE))  # A bin for each hertz
            low = FIRST_WORD_HZ - 100
            index, ends = divmod(round(2 * (low + spectrum[low:].argmax() - FIRST_WORD_HZ) / WORD_STEP_HZ), 2)
            speaker = max(VOICE_HZ, key=lambda speaker: spectrum[VOICE_HZ[speaker]])
            found.append(Burst(int(run[0]), int(run[-1]), index % WORD_COUNT, bool(ends), *speaker))
    return found


class Model:
    """Stands in for Whisper's network, with the habits that make joining texts hard.

    Its commas, capitals and word times differ from one window to the next, and it guesses at a word that is cut off.
    """

    def __init__(self, vocabulary, lexicon):
        self._vocabulary, self._lexicon = vocabulary, lexicon

    def load(self, files, settings):
        capabilities = Capabilities("tones", "cpu", frozenset(self._vocabulary.language_tokens), translates=True)
        return LoadedModel(Whisper, capabilities, self._vocabulary, [self])

    def serve(self, feed):
        for ticket in feed.take(1):
            feed.finish(ticket, self._decode(ticket.job, guesses=ticket.priority is Priority.PARTIAL))

    def close(self):
        pass

    def _decode(self, job, guesses):
        vocabulary, whim = self._vocabulary, random.Random(len(job.samples))
        prefix, heard = vocabulary.decode(job.prefix), bursts(job.samples)
        known = {index for word in WORD.findall(prefix) for index in self._lexicon.read(word)}
        new = heard[max((at + 1 for at, burst in enumerate(heard) if burst.index in known), default=0) :]
        tokens, starts, end = [], [], 0
        opens_sentence = not prefix or prefix[-1] in ".。"
        for burst in new:
            word, (comma, full_stop) = self._lexicon.spellings[burst.language][burst.index], MARKS[burst.language]
            if burst.end - burst.start <= WORD_SAMPLES // 2:
                if not (guesses and burst is new[-1] and burst.end > len(job.samples) - GAP_SAMPLES):
                    continue
                word = " um"
            elif is_rare(burst.index) and word.strip() in job.hotwords:
                word = word.upper()
            elif opens_sentence:
                word = word.title()
            pieces = vocabulary.encode(word)
            start = min(max(end, burst.start + whim.randint(-800, 800)), len(job.samples))
            end = min(max(start, burst.end + whim.randint(-800, 800)), len(job.samples))
            tokens += pieces
            starts += np.linspace(start, end, len(pieces), endpoint=False, dtype=int).tolist()
            opens_sentence = burst.ends_sentence and word != " um"
            if opens_sentence or (whim.random() < 0.15 and not begins_phrase(burst.index)):
                tokens += (mark := vocabulary.encode(full_stop if opens_sentence else comma))
                starts += [end] * len(mark)
        tokens = tuple(tokens[: job.max_tokens])
        spoken = vocabulary.language_tokens[heard[0].language if heard else "en"]
        language = spoken if spoken in job.languages else job.languages[0]
        times = (tuple([*starts, end][: len(tokens) + 1]), (0.9,) * len(tokens)) if job.align else ()
        return Output(tokens, -0.1, 0.0, language, 1.0, *times)


class VoiceDetector:
    """Stands in for Silero, which does not take tones for speech."""

    newest = None

    def __init__(self, threads):
        self.workers, VoiceDetector.newest = Workers(1), self
        self.latest_word = -1
        """The highest number of a word in the live audio that it has scored."""

    def score(self, pieces):
        scores = []
        for stream, samples in pieces:
            signal = np.concatenate([getattr(stream, "rest", samples[:0]), samples])
            scores.append(self.score_whole(signal))
            self.latest_word = max([self.latest_word, *(burst.index for burst in bursts(signal))])
            stream.rest = signal[len(scores[-1]) * VAD_FRAME_SAMPLES :]
        return scores

    def score_whole(self, *pieces):
        signal = np.concatenate(pieces)
        frames = signal[: len(signal) - len(signal) % VAD_FRAME_SAMPLES].reshape(-1, VAD_FRAME_SAMPLES)
        return np.where(np.abs(frames).max(axis=1, initial=0) > 0.01, 0.99, 0.01).astype(np.float32)


class SpeakerModels:
    """Stands in for the networks that find and compare voices."""

    fingerprint, embedding_size = "00000000", 192

    def __init__(self, *names):
        pass

    def segment(self, samples):
        active = np.zeros(((len(samples) - FIRST_FRAME_SAMPLE) // FRAME_SAMPLES, 3), np.float32)
        for burst in bursts(samples[FIRST_FRAME_SAMPLE:]):
            active[burst.start // FRAME_SAMPLES : (burst.end + GAP_SAMPLES) // FRAME_SAMPLES, burst.voice] = 1
        return active

    def embed(self, samples):
        time.sleep(0.05)  # As with the real network, the labels of a backlog then come later than its text.
        voices = [burst.voice for burst in bursts(samples)] or [0]
        return np.eye(self.embedding_size, dtype=np.float32)[round(np.mean(voices))]


def install_stand_ins(monkeypatch, vocabulary):
    """Make the servers of this process listen to tones. Returns the lexicon."""
    model = Model(vocabulary, lexicon := Lexicon(vocabulary))
    monkeypatch.setattr("whisper_live.engine.host.import_loader", lambda name: model.load)
    monkeypatch.setattr("whisper_live.server.service.service.Vad", VoiceDetector)
    monkeypatch.setattr("whisper_live.enrich.speakers.analyser.SpeakerModels", SpeakerModels)
    # A server on a busy machine spaces its partials out on purpose, which would look like a fault here.
    monkeypatch.setattr("whisper_live.server.service.loop_delay._MAX_STRETCH", 1.0)
    return lexicon
