"""Accuracy, lags and cost of one session on a simulated clock, so that they do not depend on the machine's load.

    python -m benchmarks.simulation FOLDER --model base --prefix read --levels 0 1 2 3 file --cache passes.db

Prints a JSON line for each load level, or for `file`. The model is real, but the time that a pass takes comes from a
cost model. Errors are given for each subfolder. In other languages than English, they count characters.

`--without RULE...` switches rules off. `--ablate` then adds a line for each other rule, or for those that it names: how
often the rule fired, how many transcripts change without it, and by how much each figure then rises. A recording on
which a rule never fired is not run again. On a GPU, `--processes` spreads the sessions over the cores.
"""

import argparse
import ast
import json
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import corpus
from benchmarks.passes import Batcher, CachedModel, RemoteBatcher
from benchmarks.support import diffs_of, forking_context
from tests.harness import silence
from whisper_live.audio import to_samples, to_seconds
from whisper_live.audio.vad import FRAME_SAMPLES, Vad, VadStream
from whisper_live.client import lag
from whisper_live.engine.registry import default_backend, import_loader
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.family import Plan
from whisper_live.models.files import locate
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.windows import FRAMES_PER_S
from whisper_live.recognition.requests import Hypothesis
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.session.events import Final, Partial
from whisper_live.session.options import LATENCIES, SessionOptions
from whisper_live.session.session import Session

MESSAGE_SAMPLES = to_samples(0.1)

STORED_FRAMES_PER_ENCODED = 7
"""Attending to this many frames of stored silence costs about as much as encoding one."""
PARAKEET_PER_BASE = 8
"""How many of whisper-base's window seconds cost as much as one of Parakeet's."""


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

    def of(self, job, output, window_s):
        if not isinstance(job, Job):  # Nearly all of Parakeet's cost is its encoder's.
            return self.window_second_s * window_s * PARAKEET_PER_BASE
        forced = len(job.forced_tokens(None))
        drafted = sum(token in job.draft for token in output.tokens)
        steps = 1 + len(output.tokens) - drafted + job.align + (len(job.languages) > 1)
        tokens = forced + len(job.draft) + steps * min(job.beam_size, 3.5)
        tokens += job.align * (len(job.prefix) + len(output.tokens))
        window_s += (job.stored_frames + output.kept_frames) / STORED_FRAMES_PER_ENCODED / FRAMES_PER_S
        return self.window_second_s * window_s + self.step_s * steps + self.token_s * tokens


@dataclass(frozen=True, eq=False)
class Trial:
    """One way to run the recordings."""

    level: str = "0"
    """A load level, or `file`."""
    options: dict = field(default_factory=dict)
    """Fields of SessionOptions."""
    without: tuple = ()
    costs: Costs = Costs()
    full_window: bool = False
    capabilities: dict = field(default_factory=dict)
    """Fields of Capabilities, in place of the model's own."""
    prefix: str | tuple = ""
    """Only the recordings whose name starts with this are run."""
    like: "Trial | None" = None
    """An earlier trial that differs only by having more rules on. Where none of those fired, its outcome holds."""

    def ablated(self, *rules):
        return replace(self, without=(*self.without, *rules), like=self)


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


def simulate(model, audio, probabilities, options, trial=Trial()):
    """Stream `audio` in real time, as the server's driver would."""
    run, loaded, costs = Run(), model.loaded, trial.costs
    rules = Rules(frozenset(trial.without), run.fired.append)
    family = loaded.family(
        loaded.vocabulary, replace(loaded.capabilities, **trial.capabilities), trial.full_window, rules
    )
    session, load_level = Session(options, family.capabilities, rules), int(trial.level) if options.live else 0
    starts_s, results = {}, {}  # By request: when its wait ends; then when it is done, and its hypothesis.
    now_s, sent = 0.0, 0

    def decode(request):
        plan, cpu_s = Plan(request, family), 0.0
        step = plan.first_job
        while not isinstance(job := step, Hypothesis):
            output = model.run(job)
            run.passes.append((now_s, request.priority, replace(job, samples=range(len(job.samples))), output))
            window_s = family.cost_s(job) - getattr(output, "kept_frames", 0) / FRAMES_PER_S
            run.window_s += window_s
            cpu_s += costs.of(job, output, window_s)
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
        wanted, events = session.step(load_level, unstarted=starts_s.keys() - results.keys())
        # A request that replaces one in the queue keeps its place.
        kept_s = [starts_s[old] for old in starts_s if old not in wanted and old not in results]
        start_s = min(kept_s, default=now_s + costs.wait_s)
        starts_s = {request: starts_s.get(request, start_s) for request in wanted}
        results = {request: result for request, result in results.items() if request in wanted}
        run.show(events, now_s)
    return run


def simulate_all(model, streams):
    """Simulate pairs of audio and options side by side, so that a GPU can batch their passes."""

    def run(audio, options):
        return simulate(model, audio, Vad().score([(VadStream(), audio)])[0], options)

    with ThreadPoolExecutor(model.loaded.capabilities.file_windows) as threads:
        return list(threads.map(run, *zip(*streams, strict=True)))


def add_arguments(parser):
    corpus.add_arguments(parser)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cache", help="a file for this model's passes on this device, except those that use a past")


def load(arguments):
    settings = BackendSettings(device=arguments.device)
    files = locate(arguments.model, settings.cache_path)
    return import_loader(default_backend(files.format, settings))(files, settings)


def load_model(arguments):
    loaded = load(arguments)
    return CachedModel(loaded, Batcher(loaded.contexts[0]), arguments.cache)


def rates(speech, counts, by_language=False):
    """For each set: its errors in percent, or the number of words if it is noise."""
    sums = defaultdict(lambda: np.zeros(2))
    for recording, count in zip(speech, counts, strict=True):
        for name in recording.set or "errors", *[recording.language] * by_language:
            sums[name] += count
    return {name: float(round(100 * wrong / length, 2) if length else wrong) for name, (wrong, length) in sums.items()}


class Outcome(NamedTuple):
    """What came of one recording in one trial."""

    text: str
    errors: tuple
    """Their number, and the length of the right text."""
    fired: Counter
    window_s: float
    cpu_s: float
    score: lag.Score | None


def _run_share(model, speech, trials, threads, report):
    """Run the trials on these recordings, all side by side, and report each trial's number with each outcome."""
    audio = {one.name: np.concatenate([one.audio, silence(3)]) for one in speech}
    vad = Vad()
    probabilities = {name: vad.score([(VadStream(), samples)])[0] for name, samples in audio.items()}
    outcomes = {}

    def run(trial, one):
        if trial.like:
            known = outcomes[trial.like, one.name].result()
            if known.fired.keys().isdisjoint(trial.without):
                return known
        live = trial.level != "file"
        options = SessionOptions(**{"languages": (one.language,), "live": live} | one.options | trial.options)
        done = simulate(model, audio[one.name], probabilities[one.name], options, trial)
        score = lag.score(done.screens, one.words) if live and one.words else None
        [scored] = diffs_of([one], [done.text])
        counts = scored.errors, len(scored.reference)
        return Outcome(done.text, counts, Counter(done.fired), done.window_s, done.cpu_s, score)

    def finished(number, name, done):
        report((number, name, done.exception() or done.result()))

    with ThreadPoolExecutor(threads) as pool:
        for number, trial in enumerate(trials):
            for one in speech:
                if one.name.startswith(trial.prefix):
                    outcomes[trial, one.name] = future = pool.submit(run, trial, one)
                    future.add_done_callback(partial(finished, number, one.name))


def run_trials(loaded, speech, trials, processes=1, threads=None, cache_file=None):
    """Yield each trial with its outcomes by recording, as soon as it is done. One model serves all the processes."""
    context, longest_first = forking_context(), sorted(speech, key=lambda one: -len(one.audio))
    reports, links = context.Queue(), []

    def work(share, link):
        model = CachedModel(loaded, RemoteBatcher(link), cache_file)
        _run_share(model, share, trials, threads or loaded.capabilities.file_windows, reports.put)

    for number in range(processes):
        ours, theirs = context.Pipe()
        context.Process(target=work, args=[longest_first[number::processes], theirs], daemon=True).start()
        links.append(ours)
    batcher = Batcher(loaded.contexts[0])
    for link in links:
        threading.Thread(target=batcher.serve_remote, args=[link], daemon=True).start()

    sizes = [sum(one.name.startswith(trial.prefix) for one in speech) for trial in trials]
    outcomes, waiting = [{} for _ in trials], {number: trial for number, trial in enumerate(trials) if sizes[number]}
    for _ in range(sum(sizes)):
        number, name, outcome = reports.get()
        if isinstance(outcome, Exception):
            raise RuntimeError(f"{name} failed in {trials[number]}") from outcome
        outcomes[number][name] = outcome
        for number, trial in list(waiting.items()):
            if len(outcomes[number]) == sizes[number] and trial.like not in waiting.values():
                yield waiting.pop(number), outcomes[number]


def figures(speech, outcomes, by_language=False):
    """The errors of each set, the cost, and the lags."""
    speech = [one for one in speech if one.name in outcomes]
    ordered, audio_s = [outcomes[one.name] for one in speech], sum(to_seconds(len(one.audio)) for one in speech)
    found = rates(speech, [outcome.errors for outcome in ordered], by_language)
    found["window_s_per_audio"] = round(sum(outcome.window_s for outcome in ordered) / audio_s, 2)
    found["modelled_cpu_per_audio"] = round(sum(outcome.cpu_s for outcome in ordered) / audio_s, 3)
    scores = [outcome.score for outcome in ordered if outcome.score]
    return found | (lag.summary(scores) if scores else {})


def worth(speech, rules, plain, ablated):
    """What rules are worth, from the outcomes with and without them."""
    before, after = figures(speech, {name: plain[name] for name in ablated}), figures(speech, ablated)
    return {
        "fired": sum(plain[name].fired[rule] for name in ablated for rule in rules),
        "texts_changed": sum(plain[name].text != outcome.text for name, outcome in ablated.items()),
        "rise_without": {key: rise for key in before if (rise := round(after.get(key, before[key]) - before[key], 3))},
    }


def _fields(text):
    return {name: ast.literal_eval(value) for name, value in (pair.split("=") for pair in text.split(",") if pair)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--levels", nargs="+", default=["0"], help="load levels from -1, or `file`")
    parser.add_argument("--latency", choices=LATENCIES)
    parser.add_argument("--wait", type=float, default=0, help="seconds that each request spends in the queue")
    parser.add_argument("--full_window", action="store_true")
    parser.add_argument("--by_language", action="store_true", help="also give the errors for each language")
    parser.add_argument("--texts", type=Path, help="a folder for the transcripts of each level")
    parser.add_argument("--processes", type=int, default=1, help="how many processes run the sessions")
    changes = "fields of Capabilities, as in a=1,b=None. Each further argument is a further run"
    parser.add_argument("--capabilities", nargs="+", type=_fields, default=[{}], metavar="NAME=VALUE", help=changes)
    rules = {"type": Rule, "choices": list(Rule), "metavar": "RULE"}
    parser.add_argument("--without", nargs="+", default=[], help=f"rules to switch off: {', '.join(Rule)}", **rules)
    parser.add_argument("--ablate", nargs="*", help="switch off each of these rules in turn, or each of all", **rules)
    arguments = parser.parse_args()
    speech = corpus.recordings(arguments.folder, arguments.prefix)
    settings = {"latency": arguments.latency}, tuple(arguments.without), Costs(wait_s=arguments.wait)
    trials = [
        Trial(level, *settings, arguments.full_window, some)
        for some in arguments.capabilities
        for level in arguments.levels
    ]
    if arguments.ablate is not None:
        trials += [trial.ablated(rule) for trial in trials for rule in arguments.ablate or Rule]
    done = {}
    for trial, outcomes in run_trials(load(arguments), speech, trials, arguments.processes, cache_file=arguments.cache):
        done[trial], line = outcomes, {"level": trial.level} | trial.capabilities
        if trial.like:
            line |= {"rule": trial.without[-1]} | worth(speech, trial.without[-1:], done[trial.like], outcomes)
        else:
            line |= figures(speech, outcomes, arguments.by_language)
        print(json.dumps(line), flush=True)
        if arguments.texts and not trial.like:
            texts = {name: outcome.text for name, outcome in sorted(outcomes.items())}
            (arguments.texts / f"{trial.level}.json").write_text(
                json.dumps(texts, ensure_ascii=False, indent=0), "utf-8"
            )


if __name__ == "__main__":
    main()
