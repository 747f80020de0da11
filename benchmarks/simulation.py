"""Accuracy, lags and cost of one session on a simulated clock, so that they do not depend on the machine's load.

    python -m benchmarks.simulation FOLDER --model base --prefix read --levels 0 1 2 3 file --cache passes.db

Prints a JSON line for each load level, or for `file`. The model is real, but the time that a pass takes comes from a
cost model. Errors are given for each subfolder. In other languages than English, they count characters. The level
`offline` is the yardstick: transformers' own decoding of each whole recording, with a beam of 5.

`--without RULE...` switches rules off. `--ablate` then adds a line for each other rule, or for those that it names: how
often the rule fired, how many transcripts change without it, and by how much each figure then rises. A rule that never
fired is not run again.
"""

import argparse
import hashlib
import json
import sqlite3
import threading
import unicodedata
from collections import Counter, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path

import jiwer
import numpy as np

from benchmarks import corpus
from benchmarks.support import error_rate
from tests.harness import silence
from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds
from whisper_live.audio.vad import FRAME_SAMPLES, Vad, VadStream
from whisper_live.client import lag
from whisper_live.engine.registry import default_backend, import_loader
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.family import Plan
from whisper_live.models.files import locate
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Job, Output
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.models.whisper.windows import FRAMES_PER_S, FULL_WINDOW_S
from whisper_live.recognition.requests import Priority
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.session.events import Final, Partial
from whisper_live.session.options import LATENCIES, SessionOptions
from whisper_live.session.session import Session

MESSAGE_SAMPLES = to_samples(0.1)

STORED_FRAMES_PER_ENCODED = 7
"""Attending to this many frames of stored silence costs about as much as encoding one."""


@dataclass(frozen=True)
class Costs:
    """What a pass costs, in seconds of one core. The defaults are for whisper-base in int8 on a fast server core."""

    window_second_s: float = 0.013
    step_s: float = 0.005
    token_s: float = 0.0004
    speedup: float = 1.6
    """How much sooner a pass ends than on one core."""
    wait_s: float = 0.0
    """The time that a request spends in the queue, which stands for other streams."""

    def of(self, job, output):
        forced = len(job.forced_tokens(None))
        drafted = sum(token in job.draft for token in output.tokens)
        steps = 1 + len(output.tokens) - drafted + job.align + (len(job.languages) > 1)
        tokens = forced + len(job.draft) + steps * min(job.beam_size, 3.5)
        tokens += job.align * (len(job.prefix) + len(output.tokens))
        window_s = (job.window_frames + job.stored_frames / STORED_FRAMES_PER_ENCODED) / FRAMES_PER_S
        return self.window_second_s * window_s + self.step_s * steps + self.token_s * tokens


@dataclass(eq=False)
class _Ticket:
    job: Job
    result: Future = field(default_factory=Future)
    priority = Priority.FINAL
    cancelled = False
    due = 0.0


class CachedModel:
    """Runs the jobs of any number of threads on a loaded model's first context, to which it is the Feed."""

    def __init__(self, loaded, cache_file=":memory:"):
        self.capabilities, self.vocabulary = loaded.capabilities, loaded.vocabulary
        self._cache = sqlite3.connect(cache_file, check_same_thread=False, isolation_level=None)
        self._cache.executescript("pragma synchronous = off; create table if not exists passes (job primary key, out)")
        self._waiting, self._changed = [], threading.Condition()
        threading.Thread(target=self._serve, args=[loaded.contexts[0]], daemon=True).start()

    def run(self, job):
        key = hashlib.sha1(
            job.samples.tobytes() + repr(replace(job, draft=())).encode() + bytes(job.weigh_ending)
        ).digest()
        with self._changed:
            if row := self._cache.execute("select out from passes where job = ?", [key]).fetchone():
                return Output(**{k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(row[0]).items()})
            self._waiting.append(ticket := _Ticket(job))
            self._changed.notify()
        output = ticket.result.result()
        with self._changed:
            self._cache.execute("replace into passes values (?, ?)", [key, json.dumps(asdict(output))])
        return output

    def _serve(self, context):
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            context.serve(self)

    def peek(self):
        return self._waiting[0] if self._waiting else None

    def take(self, limit, accept=None):
        with self._changed:
            taken = []
            for ticket in self._waiting:
                if len(taken) == limit:
                    break
                if accept is None or accept(ticket):
                    taken.append(ticket)
            self._waiting = [ticket for ticket in self._waiting if ticket not in taken]
        return taken

    def finish(self, ticket, output):
        ticket.result.set_result(output)

    def fail(self, ticket, error):
        ticket.result.set_exception(error)

    def put_back(self, ticket):
        with self._changed:
            self._waiting.append(ticket)

    def count_batch(self, size):
        pass


@dataclass
class Run:
    """What one simulated stream showed, and what it cost."""

    screens: list = field(default_factory=list)
    """A `lag.View` for each change."""
    events: list = field(default_factory=list)
    """Each with its time."""
    passes: list = field(default_factory=list)
    """For studying errors: the time, the priority, the job without its audio, and the output."""
    fired: list = field(default_factory=list)
    """A `Rule` for each time that one took effect."""
    window_s: float = 0.0
    cpu_s: float = 0.0

    @property
    def text(self):
        return "".join(self.screens[-1][1:3]) if self.screens else ""

    def show(self, events, now_s):
        screen = before = self.screens[-1][1:] if self.screens else ("", "", "")
        for event in events:
            if isinstance(event, Final):
                screen = screen[0] + event.segment.text, "", ""
            elif isinstance(event, Partial):
                screen = screen[0], event.segment.text, event.segment.text[: event.committed]
        self.events += [(now_s, event) for event in events]
        self.screens += [lag.View(now_s, *screen)] * (screen != before)


def simulate(model, audio, probabilities, options, costs=Costs(), load_level=0, full_window=False, without=()):
    """Stream `audio` in real time, as the server's driver would, `without` these rules."""
    run = Run()
    rules = Rules(frozenset(without), run.fired.append)
    session = Session(options, model.capabilities, rules)
    starts_s, results = {}, {}  # By request: when its wait ends; then when it is done, and its hypothesis.
    now_s, sent = 0.0, 0

    def decode(request):
        plan, cpu_s = Plan(request, Whisper(model.vocabulary, model.capabilities, full_window, rules)), 0.0
        step = plan.first_job
        while isinstance(job := step, Job):
            output = model.run(job)
            run.passes.append((now_s, request.priority, replace(job, samples=range(len(job.samples))), output))
            run.window_s += job.window_frames / FRAMES_PER_S
            cpu_s += costs.of(job, output)
            step = plan.advance(output)
        run.cpu_s += cpu_s
        return now_s + cpu_s / costs.speedup, step

    while not session.done:
        due = [(end_s, request) for request, (end_s, _) in results.items()]
        due += [(start_s, request) for request, start_s in starts_s.items() if request not in results]
        if sent < len(audio) and not session.full:
            due.append((to_seconds(sent + MESSAGE_SAMPLES), None))
        due_s, request = min(due, key=lambda item: item[0])
        now_s = max(now_s, due_s)
        if request is None:
            start, sent = sent, min(len(audio), sent + MESSAGE_SAMPLES)
            session.feed(audio[start:sent], probabilities[start // FRAME_SAMPLES : sent // FRAME_SAMPLES], now_s)
            if sent == len(audio):
                session.end()
        elif request in results:
            del starts_s[request]
            session.resolve(request, results.pop(request)[1])
        else:
            results[request] = decode(request)
        for request in starts_s.keys() - results.keys():
            session.refresh(request)
        wanted = session.requests(load_level)
        # A request that replaces one in the queue keeps its place.
        kept_s = [starts_s[old] for old in starts_s if old not in wanted and old not in results]
        start_s = min(kept_s, default=now_s + costs.wait_s)
        starts_s = {request: starts_s.get(request, start_s) for request in wanted}
        results = {request: result for request, result in results.items() if request in wanted}
        run.show(session.events(), now_s)
    return run


def simulate_all(model, streams, **conditions):
    """Simulate pairs of audio and options side by side, so that a GPU can batch their passes."""

    def run(audio, options):
        return simulate(model, audio, Vad().score([(VadStream(), audio)])[0], options, **conditions)

    with ThreadPoolExecutor(model.capabilities.file_windows) as threads:
        return list(threads.map(run, *zip(*streams, strict=True)))


def add_arguments(parser):
    corpus.add_arguments(parser)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cache", default=":memory:", help="a file for the passes of this one model and device")


def load_model(arguments):
    settings = BackendSettings(device=arguments.device)
    files = locate(arguments.model, settings.cache_path)
    return CachedModel(import_loader(default_backend(files.format, settings))(files, settings), arguments.cache)


def offline_texts(speech, arguments):
    import torch
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    folder = locate(arguments.model, BackendSettings().cache_path).folder
    dtype = torch.half if arguments.device == "cuda" else None
    model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype).to(arguments.device)
    features, vocabulary = WhisperFeatureExtractor(model.config.num_mel_bins), Vocabulary(folder / "tokenizer.json")
    audio = [one.audio for one in speech]
    padding = "longest" if max(map(len, audio)) > to_samples(FULL_WINDOW_S) else "max_length"
    whole = {"truncation": False, "padding": padding, "return_attention_mask": True}
    inputs = features(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt", **whole).to(arguments.device, model.dtype)
    tokens = model.generate(**inputs, language=[one.language for one in speech], return_timestamps=True, num_beams=5)
    return list(map(vocabulary.decode, tokens.tolist()))


def characters(text, language):
    """The letters, digits and combining marks, but not the vowel marks that Arabic script and Hebrew may leave out."""
    kinds = "LN" if language in ("ar", "fa", "he", "ur") else "LNM"
    return "".join(one for one in unicodedata.normalize("NFC", text.lower()) if unicodedata.category(one)[0] in kinds)


def errors(speech, texts, by_language=False):
    """For each set: its word errors in percent, those of characters if it is not English, or the words in noise."""

    def rate(some, texts):
        if not any(recording.text for recording in some):
            return len(" ".join(texts).split())
        if all(recording.language == "en" for recording in some):
            return error_rate(some, texts)
        sides, languages = ([one.text for one in some], texts), [one.language for one in some]
        return round(100 * jiwer.cer(*(list(map(characters, side, languages)) for side in sides)), 2)

    sets = defaultdict(list)
    for recording, text in zip(speech, texts, strict=True):
        sets[recording.set or "errors"].append((recording, text))
        if by_language:
            sets[recording.language].append((recording, text))
    return {name: rate(*zip(*pairs, strict=True)) for name, pairs in sets.items()}


def measure(model, speech, level, arguments, without):
    """The texts, the figures of errors, cost and lag, and how often each rule fired."""
    options = SessionOptions(latency=arguments.latency, live=level != "file")
    streams = [(np.concatenate([one.audio, silence(3)]), replace(options, languages=(one.language,))) for one in speech]
    costs, load_level = Costs(wait_s=arguments.wait), int(level) if options.live else 0
    runs = simulate_all(
        model, streams, costs=costs, load_level=load_level, full_window=arguments.full_window, without=without
    )
    texts = [run.text for run in runs]
    audio_s = sum(to_seconds(len(recording.audio)) for recording in speech)
    figures = errors(speech, texts, arguments.by_language)
    figures["window_s_per_audio"] = round(sum(run.window_s for run in runs) / audio_s, 1)
    figures["modelled_cpu_per_audio"] = round(sum(run.cpu_s for run in runs) / audio_s, 3)
    scores = [lag.score(run.screens, one.words) for run, one in zip(runs, speech, strict=True) if one.words]
    figures |= lag.summary(scores) if scores and options.live else {}
    return texts, figures, Counter(rule for run in runs for rule in run.fired)


def ablate(model, speech, level, arguments, texts, figures, fired):
    """Yield what each rule is worth, against the texts and figures of a run in which it was on."""
    for rule in arguments.ablate or [rule for rule in Rule if rule not in arguments.without]:
        line = {"level": level, "rule": rule, "fired": fired[rule]}
        if fired[rule]:
            other_texts, others, _ = measure(model, speech, level, arguments, [*arguments.without, rule])
            line["texts_changed"] = sum(one != other for one, other in zip(texts, other_texts, strict=True))
            known = [name for name in figures if None not in (figures[name], others.get(name))]
            line["rise_without"] = {name: round(others[name] - figures[name], 3) for name in known}
        yield line


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--levels", nargs="+", default=["0"], help="load levels from -1, `file` or `offline`")
    parser.add_argument("--latency", choices=LATENCIES)
    parser.add_argument("--wait", type=float, default=0, help="seconds that each request spends in the queue")
    parser.add_argument("--full_window", action="store_true")
    parser.add_argument("--by_language", action="store_true", help="also give the errors for each language")
    parser.add_argument("--texts", type=Path, help="a folder for the transcripts of each level")
    rules = {"type": Rule, "choices": list(Rule), "metavar": "RULE"}
    parser.add_argument("--without", nargs="+", default=[], help=f"rules to switch off: {', '.join(Rule)}", **rules)
    parser.add_argument("--ablate", nargs="*", help="switch off each of these rules in turn, or each of all", **rules)
    arguments = parser.parse_args()
    if "offline" in arguments.levels and (arguments.without or arguments.ablate is not None):
        parser.error("the level `offline` has no rules to switch off")
    model, speech = cache(lambda: load_model(arguments)), corpus.recordings(arguments.folder, arguments.prefix)
    for level in arguments.levels:
        if level == "offline":
            texts = offline_texts(speech, arguments)
            figures, fired = errors(speech, texts, arguments.by_language), Counter()
        else:
            texts, figures, fired = measure(model(), speech, level, arguments, arguments.without)
        print(json.dumps({"level": level, **figures}), flush=True)
        if arguments.texts:
            named = {one.name: text for one, text in zip(speech, texts, strict=True)}
            (arguments.texts / f"{level}.json").write_text(json.dumps(named, ensure_ascii=False, indent=0), "utf-8")
        if arguments.ablate is not None:
            for line in ablate(model(), speech, level, arguments, texts, figures, fired):
                print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
