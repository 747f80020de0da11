"""The step loop and its searches, on a runner whose next token is a function of what a row has read."""

import random
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.servers import until
from whisper_live.backends.steps import search
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.backends.steps.ranking import Ranking, needed_positions
from whisper_live.backends.steps.runner import Limits, row_count, row_length
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.scheduler import Scheduler
from whisper_live.errors import DeviceLostError, ModelError
from whisper_live.models.whisper.alignment import token_starts
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.windows import POSITION_SAMPLES
from whisper_live.recognition.requests import Priority

END, START, SIZE = 12, 13, 16
VOCABULARY = SimpleNamespace(
    end=END, start=START, no_speech=14, no_timestamps=15, suppressed=lambda size: (13, 14, 15), suppressed_first=(END,)
)
LIMITS = Limits(jobs=8, encode_frames=1000, decode_tokens=30)


def job(seed, **changes):
    """The first sample is the seed of what the model hears."""
    return replace(Job(np.array([seed]), 400, (START,), (), (15,), max_tokens=12), **changes)


def logits(job, tokens):
    row = np.random.default_rng([int(job.samples[0]), *tokens]).normal(0, 3, SIZE).astype(np.float32)
    row[END] += len(tokens) - 9 if job.max_tokens < 100 else -99
    return row


class FakeRunner:
    def __init__(self, limits=LIMITS, before=lambda call, jobs: None):
        self.limits, self.before = limits, before
        self.slots, self.calls, self.nan_jobs = {}, [], set()
        self._ranking = Ranking(VOCABULARY, SIZE)

    def reserve(self, job):
        if job.window_frames > 3000:
            return None
        self.slots[job] = [[] for _ in range(row_count(job))]
        return job

    past = None

    def encode(self, slots, should_stop, visits):
        self._note("encode", slots)
        return not should_stop()

    def is_encoded(self, slot, wait):
        return True

    def token_starts(self, texts):
        self._note("token_starts", [text.slot for text in texts])
        return [tuple(range(text.timed)) for text in texts]

    def decode(self, reads):
        self._note("decode", [read.slot for read in reads])
        forks = [(read.slot, read.row, read.fork[0]) for read in reads if read.fork]
        assert not {(slot, row) for slot, row, _ in forks} & {(slot, source) for slot, _, source in forks}
        answers = []
        for read in reads:
            rows = self.slots[read.slot]
            if read.fork:
                source, first = read.fork
                rows[read.row][first:] = rows[source][first : read.start]
            row = rows[read.row]
            assert read.start <= len(row)
            row[read.start :] = read.tokens
            assert len(row) <= row_length(read.slot)
            factor = np.nan if read.slot in self.nan_jobs else 1
            answers += [factor * logits(read.slot, row[: read.start + at + 1]) for at in needed_positions(read)]
        return self._ranking(reads, np.array(answers))

    def release(self, slot):
        del self.slots[slot]

    def close(self):
        assert not self.slots

    def _note(self, call, jobs):
        self.calls.append((call, [int(job.samples[0]) for job in jobs]))
        self.before(call, jobs)


@pytest.fixture
def serving():
    schedulers = []

    def serve(*runners):
        schedulers.append(
            scheduler := Scheduler(LoadedModel(Whisper, None, VOCABULARY, step_contexts(runners, VOCABULARY)))
        )

        def submit(*jobs, priority=Priority.FINAL, since=0):
            with scheduler.queue._changed:  # So that all wait before the first is taken.
                return [scheduler.run(job, priority, since) for job in jobs]

        return submit

    yield serve
    for scheduler in schedulers:
        scheduler.close()


def plain_search(job):
    """Beam search by the book, with no cache. At a width of 1 it is greedy."""
    beams, ended, width = [(0.0, ())], [], job.beam_size
    while len(ended) < width and len(beams[0][1]) < job.max_tokens:
        options = []
        for total, tokens in beams:
            row = logits(job, [*job.forced_tokens(None), *tokens])[: END + bool(tokens)].astype(float)
            options += [(total + odds, (*tokens, token)) for token, odds in enumerate(row - np.logaddexp.reduce(row))]
        beams = []
        for total, tokens in sorted(options, reverse=True):
            if len(beams) < width:
                ended.append((total, tokens[:-1])) if tokens[-1] == END else beams.append((total, tokens))
    return max(ended or beams, key=lambda beam: beam[0] / (len(beam[1]) + 1))[1]


def test_any_mix_of_drafts_and_beams_gives_what_a_plain_search_gives(serving, monkeypatch):
    monkeypatch.setattr(search, "HOPELESS_LOGPROB", 1e9)
    chance, jobs = random.Random(0), []
    for seed in range(80):
        plain = job(seed, beam_size=chance.choice([1, 1, 1, 2, 5]), max_tokens=chance.choice([1, 4, 12]))
        draft = list(plain_search(plain))
        for _ in range(chance.randrange(3)):
            at = chance.randint(0, len(draft))
            draft[at : at + chance.randrange(3)] = chance.choices(range(END), k=chance.randrange(3))
        jobs.append(replace(plain, draft=tuple(draft)))
    runner = FakeRunner()
    assert [pending.result(60).tokens for pending in serving(runner)(*jobs)] == list(map(plain_search, jobs))
    assert max(len(set(seeds)) for call, seeds in runner.calls if call == "decode") > 2


def test_a_draft_is_taken_up_again_after_a_difference(serving):
    runner, plain = FakeRunner(), job(1, max_tokens=100)
    submit, right = serving(runner), plain_search(plain)
    for draft, most_steps in (right, 1), (right[:5] + right[6:], 5), ((*right[:5], 11, 11, *right[6:]), 5):
        runner.calls.clear()
        assert submit(replace(plain, draft=draft))[0].result(60).tokens == right
        assert len(runner.calls) <= 1 + most_steps


def test_hopeless_beams_are_dropped(serving, monkeypatch):
    rows = []
    for margin in 1e9, 0.5:
        monkeypatch.setattr(search, "HOPELESS_LOGPROB", margin)
        runner = FakeRunner()
        assert all(pending.result(60).tokens for pending in serving(runner)(*(job(n, beam_size=5) for n in range(9))))
        rows.append(sum(len(seeds) for _, seeds in runner.calls))
    assert rows[1] < rows[0] / 2


def test_encoding_leaves_room_for_steps(serving):
    runner = FakeRunner(replace(LIMITS, steps_per_encode=3))
    for pending in serving(runner)(*(job(seed, max_tokens=100) for seed in range(5))):
        pending.result(60)
    assert [call for call, _ in runner.calls[:9]] == ["encode", "decode", "decode", "decode"] * 2 + ["encode"]
    assert [seeds for call, seeds in runner.calls if call == "encode"] == [[0, 1], [2, 3], [4]]


def test_a_cancelled_row_frees_its_slot_at_the_next_step(serving):
    def cancel(call, jobs):
        if len(runner.calls) == 3:
            until(lambda: pendings)
            pendings[0].cancel()

    runner, pendings = FakeRunner(replace(LIMITS, jobs=1), cancel), []
    pendings += serving(runner)(job(0, max_tokens=100), job(1))
    assert pendings[1].result(60).tokens == plain_search(job(1))
    assert runner.calls[2:4] == [("decode", [0]), ("encode", [1])]


@pytest.mark.parametrize(
    ("slots", "spare", "during", "encodes"),
    [(8, 0, "decode", 1), (1, 0, "decode", 2), (1, 1, "decode", 1), (8, 0, "encode", 2)],
)
def test_a_final_does_not_wait_for_a_partial(serving, slots, spare, during, encodes):
    def interrupt(call, jobs):
        if call == during and not finals:
            runner.calls.append(("final", []))
            finals.extend(submit(job(1)))

    limits = replace(LIMITS, jobs=slots, spare_slots=spare, steps_per_encode=50, finals_first=True)
    runner, finals = FakeRunner(limits, interrupt), []
    submit, partial = serving(runner), job(0, max_tokens=100)
    assert submit(partial, priority=Priority.PARTIAL)[0].result(60).tokens == plain_search(partial)
    after = [seeds for _, seeds in runner.calls[runner.calls.index(("final", [])) + 1 :]]
    assert after == sorted(after, reverse=True)
    assert after[0] == [1]
    assert runner.calls.count(("encode", [0])) == encodes


def test_a_partial_that_has_waited_long_is_not_overtaken(serving):
    def interrupt(call, jobs):
        if not finals:
            finals.extend(submit(job(1), since=60))

    runner, finals = FakeRunner(replace(LIMITS, jobs=1, finals_first=True), interrupt), []
    submit = serving(runner)
    submit(job(0), priority=Priority.PARTIAL)[0].result(60)
    finals[0].result(60)
    assert [seeds for _, seeds in runner.calls] == sorted(seeds for _, seeds in runner.calls)


def test_work_goes_to_the_least_loaded_replica(serving):
    gate = threading.Event()

    def hold_back(call, jobs):
        gate.wait(0.005)

    runners = FakeRunner(before=hold_back), FakeRunner(before=hold_back)
    submit, pendings = serving(*runners), []
    for seed, beam_size in enumerate([3, 1, 1, 2, 1]):
        pendings.extend(submit(job(seed, beam_size=beam_size, max_tokens=100_000)))
        until(lambda: sum(len(runner.slots) for runner in runners) == len(pendings))
    placed = sorted(sorted(int(job.samples[0]) for job in list(runner.slots)) for runner in runners)
    for pending in pendings:
        pending.cancel()
    gate.set()
    assert placed == [[0, 4], [1, 2, 3]]


BATCHING = replace(LIMITS, encode_frames=3000)


@pytest.mark.parametrize("failing", ["encode", "decode", "token_starts"])
def test_a_job_that_makes_its_batch_raise_fails_alone(serving, failing):
    def fail(call, jobs):
        if call == failing and batch[1] in jobs:
            raise ModelError("out of memory")

    runner, batch = FakeRunner(BATCHING, fail), [job(seed, align=True, max_tokens=3) for seed in range(3)]
    first, bad, last = serving(runner)(*batch)
    assert "out of memory" in str(bad.exception(60))
    assert [first.result(60).tokens, last.result(60).tokens] == [plain_search(batch[0]), plain_search(batch[2])]
    assert len(last.result().token_starts) == 4
    assert (failing, [0, 1, 2]) in runner.calls


@pytest.mark.parametrize("spreads", [False, True], ids=["in its own row", "through the encoder"])
@pytest.mark.parametrize("beam_size", [1, 3])
def test_a_job_that_gives_nan_fails_alone(serving, spreads, beam_size):
    def poison(call, jobs):
        if call == "encode":
            runner.nan_jobs -= set(jobs)
            if batch[1] in jobs:
                runner.nan_jobs |= set(jobs) if spreads else {batch[1]}

    runner, batch = FakeRunner(BATCHING, poison), [job(seed, beam_size=beam_size, max_tokens=1) for seed in range(3)]
    first, bad, last = serving(runner)(*batch)
    assert "not a number" in str(bad.exception(60))
    assert [first.result(60).tokens, last.result(60).tokens] == [plain_search(batch[0]), plain_search(batch[2])]
    assert runner.calls[:2] == [("encode", [0, 1, 2]), ("decode", [0, 1, 2])]


def test_a_job_too_large_for_the_memory_fails_and_the_next_is_served(serving):
    huge, good = serving(FakeRunner())(job(1, window_frames=9000), job(2))
    assert "needs more memory" in str(huge.exception(60))
    assert good.result(60).tokens == plain_search(job(2))


def test_rows_keep_running_while_the_device_encodes_another_window(serving):
    runner = FakeRunner(replace(LIMITS, encode_frames=0, steps_per_encode=0))
    runner.is_encoded = lambda slot, wait: wait or slot.samples[0] == 0
    batch = job(0, max_tokens=100), job(1)
    assert [pending.result(60).tokens for pending in serving(runner)(*batch)] == list(map(plain_search, batch))
    assert runner.calls[:102] == [("encode", [0]), ("encode", [1])] + [("decode", [0])] * 100


def test_files_leave_most_slots_to_live_audio(serving):
    runner = FakeRunner(BATCHING)
    for pending in serving(runner)(*map(job, range(6)), priority=Priority.FILE):
        pending.result(60)
    assert max(len(seeds) for _, seeds in runner.calls) == LIMITS.jobs // 4


def test_a_lost_device_fails_everything(serving):
    def fail(call, jobs):
        raise DeviceLostError("gone")

    submit = serving(FakeRunner(before=fail))
    assert all(isinstance(pending.exception(60), DeviceLostError) for pending in submit(*map(job, range(12))))


def test_token_starts_follow_the_best_monotonic_path():
    for seed in range(30):
        fits = np.random.default_rng(seed).normal(size=(1 + seed % 7, 1 + seed % 11)).astype(np.float32)
        paths = {(0, 0): (float(fits[0, 0]), (0,))}
        for row, at in list(np.ndindex(fits.shape))[1:]:
            before = [place for place in [(row, at - 1), (row - 1, at), (row - 1, at - 1)] if place in paths]
            total, starts = max(paths[place] for place in before)
            paths[row, at] = total + float(fits[row, at]), (*starts, at)[: row + 1]
        assert token_starts(fits) == tuple(at * POSITION_SAMPLES for at in paths[max(paths)][1])


def test_a_ticket_is_answered_when_another_context_has_just_taken_one_with_the_same_job():
    """Measuring a model submits one job several times."""
    runner, taken = FakeRunner(), []
    scheduler = Scheduler(LoadedModel(Whisper, None, VOCABULARY, step_contexts([runner], VOCABULARY)))

    def reserve_after_the_other_context(job):
        taken.extend([] if taken else scheduler.queue.take(1))
        return FakeRunner.reserve(runner, job)

    runner.reserve = reserve_after_the_other_context
    with scheduler.queue._changed:
        _, second = [scheduler.run(same) for same in [job(1)] * 2]
    assert second.result(10).tokens
    scheduler.close()
