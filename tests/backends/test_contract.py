"""What every backend must do, on whisper-tiny. To hold another to it, subclass `Contract` with a `weights` fixture."""

import importlib.util
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.harness import until
from tests.session.fakes import CAPABILITIES
from tests.support import sample, silence, wer, words
from whisper_live.audio import to_samples, to_seconds
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.whisper.family import Whisper
from whisper_live.recognition.requests import Kind, Priority, Request

BACKENDS = [
    # The name, the package that it needs, and its settings.
    pytest.param(("faster_whisper", "ctranslate2", {}), id="faster_whisper"),
    pytest.param(("onnxruntime", "onnxruntime", {}), id="onnxruntime"),
    pytest.param(("torch", "torch", {}), id="torch"),
    pytest.param(("torch", "torch", {"device": "cuda", "gpu_memory_gb": 4}), id="torch-cuda", marks=pytest.mark.gpu),
    pytest.param(
        ("torch", "torch", {"device": "cuda", "gpu_memory_gb": 4}, "no Triton"),
        id="torch-cuda-plain",
        marks=pytest.mark.gpu,
    ),
    pytest.param(
        ("faster_whisper", "ctranslate2", {"device": "cuda"}), id="faster_whisper-cuda", marks=pytest.mark.gpu
    ),
]


def request_for(name, **options):
    return Request(sample(name).audio, **{"languages": ("en",)} | options)


def job_for(weights, name, **changes):
    return replace(next(Whisper(weights.vocabulary, CAPABILITIES).attempts(request_for(name))), **changes)


def outputs(scheduler, *jobs):
    """The outputs of bare jobs, which all wait before the first is begun."""
    with scheduler.pool.lease():
        futures = [scheduler.run(job, since=0) for job in jobs]
    return [future.result(120) for future in futures]


class ListFeed:
    """A Feed over a fixed list of jobs, which records each job's output or error by its index."""

    def __init__(self, jobs, cancel_after_batches):
        common = {"priority": Priority.FINAL, "due": 0, "cancelled": False}
        self._tickets = [SimpleNamespace(index=index, job=job, **common) for index, job in enumerate(jobs)]
        self._cancel_after_batches = cancel_after_batches
        self.waiting, self.results, self.batch_sizes = list(self._tickets), {}, []

    def peek(self):
        return next(iter(self.waiting), None)

    def take(self, limit, accept):
        taken = list(filter(accept, self.waiting))[:limit]
        self.waiting = [ticket for ticket in self.waiting if ticket not in taken]
        return taken

    def finish(self, ticket, result):
        self.results[ticket.index] = result

    fail = finish

    def put_back(self, ticket):
        assert ticket.cancelled

    def count_batch(self, size):
        self.batch_sizes.append(size)
        for ticket in self._tickets:
            ticket.cancelled |= len(self.batch_sizes) == self._cancel_after_batches


def serve(model, *jobs, cancel_after_batches=None):
    """Run jobs in the model's first context, on this thread. Returns the feed."""
    feed = ListFeed(jobs, cancel_after_batches)
    while feed.waiting:
        model.contexts[0].serve(feed)
    return feed


def run_jobs(model, *jobs):
    """As `outputs`, on a freshly loaded model, which is closed afterwards."""
    with closing(Scheduler(model)) as scheduler:
        return outputs(scheduler, *jobs)


def said(weights, tokens):
    """What must not differ. In half precision, rounding may decide a near tie such as that of a capital letter."""
    return words(weights.vocabulary.decode(tokens)) if "float16" in weights.capabilities.device else tokens


class Contract:
    @pytest.fixture(scope="class")
    @classmethod
    def scheduler(cls, weights):
        scheduler = Scheduler(weights)
        yield scheduler
        scheduler.close()

    @pytest.fixture(autouse=True)
    def _idle(self, scheduler):
        """A thread still holds its context for a moment after its last answer, and `serve` takes no lease."""
        until(lambda: not scheduler.pool.stats().in_use)

    @pytest.fixture
    def hear(self, scheduler):
        return lambda request: scheduler.submit(request).result(120)

    @pytest.mark.parametrize(("name", "beam_size"), [("story", 1), ("sentence", 5)])
    def test_transcribes(self, hear, name, beam_size):
        heard = hear(request_for(name, beam_size=beam_size))
        assert wer(sample(name).text, heard.text) <= 0.1
        assert heard.reliable
        assert -0.6 < heard.mean_logprob < 0
        assert heard.no_speech_probability < 0.3

    def test_tells_a_finished_sentence_from_one_that_breaks_off(self, hear):
        whole = request_for("sentence", word_times=True, weigh_ending=True)
        heard = hear(whole)
        cut = hear(replace(whole, samples=whole.samples[: heard.words[4].end_sample], draft=heard.text))
        assert cut.full_stop_probability < 0.7 < heard.full_stop_probability

    def test_doubts_silence(self, scheduler, weights):
        quiet, spoken = job_for(weights, "yes", samples=silence(1), window_frames=1000), job_for(weights, "sentence")
        quiet, spoken = outputs(scheduler, replace(quiet, max_tokens=2), replace(spoken, max_tokens=2))
        assert quiet.no_speech_probability > 0.3 > spoken.no_speech_probability

    def test_detects_the_language_among_all_or_among_some(self, hear):
        among_all = hear(request_for("sentence", languages=()))
        assert (among_all.language, words(among_all.text)) == ("en", words(sample("sentence").text))
        assert 0.5 < among_all.language_probability < 1
        among_some = hear(request_for("yes", languages=("de", "fr"), kind=Kind.PARTIAL))
        assert among_some.language in ("de", "fr")
        assert among_some.language_probability >= 0.5

    def test_the_task_and_the_language_reach_the_model(self, scheduler, weights):
        vocabulary = weights.vocabulary
        english = job_for(weights, "sentence")
        german = replace(english, languages=(vocabulary.language_tokens["de"],))
        translated = replace(german, tail=(vocabulary.translate, vocabulary.no_timestamps))
        english, german, translated = outputs(scheduler, english, german, translated)
        assert wer(sample("sentence").text, vocabulary.decode(translated.tokens)) <= 0.25
        assert abs(german.mean_logprob - english.mean_logprob) > 0.05
        assert abs(german.mean_logprob - translated.mean_logprob) > 0.05

    def test_a_prompt_sets_the_spelling(self, hear):
        assert "Trane" not in hear(request_for("sentence")).text
        assert "Trane" in hear(request_for("sentence", prompt="The Morning Trane. We took the Morning Trane.")).text

    @pytest.mark.parametrize("beam_size", [1, 5])
    def test_goes_on_from_a_prefix(self, hear, beam_size):
        heard = hear(request_for("sentence", prefix=" The morning train", history=" Listen.", beam_size=beam_size))
        assert words(heard.text) == words("leaves the station at seven")

    @pytest.mark.parametrize("beam_size", [1, 5])
    def test_a_long_list_of_hotwords_sets_the_spelling(self, weights, beam_size):
        if not weights.capabilities.checks_drafts:
            pytest.skip("the backend takes hotwords only as a prompt")
        hotwords = ", ".join([*(f"unit {number}" for number in range(1000)), "Mourning Trane", "Heaven"])
        plain = job_for(weights, "sentence", beam_size=beam_size, align=True)
        plain, output = map(serve(weights, plain, replace(plain, hotwords=hotwords)).results.get, range(2))
        expected = weights.vocabulary.decode(plain.tokens).lower().replace("morning train", "mourning trane")
        assert weights.vocabulary.decode(output.tokens).lower() == expected
        assert output.token_starts[-3:] == pytest.approx(plain.token_starts[-3:], abs=to_samples(0.1))
        assert min(output.token_probabilities) < min(plain.token_probabilities) / 2  # The bonus is not reported.
        # This decides whether a text is kept at all, so a rare term must not lower it.
        assert output.mean_logprob == pytest.approx(plain.mean_logprob, abs=0.05)

    def test_a_draft_changes_nothing(self, scheduler, weights):
        job = job_for(weights, "sentence")
        (plain,) = outputs(scheduler, job)
        right, wrong = plain.tokens, weights.vocabulary.encode(" purple")
        drafts = [right + wrong * 99, right[:2] + wrong + right[3:], right[2:]]
        for drafted in outputs(scheduler, *(replace(job, draft=draft) for draft in drafts)):
            assert said(weights, drafted.tokens) == said(weights, right)
            assert drafted.mean_logprob == pytest.approx(plain.mean_logprob, abs=0.05)

    @pytest.mark.parametrize("beam_size", [1, 3])
    def test_stops_at_the_limit(self, scheduler, weights, beam_size):
        (output,) = outputs(scheduler, job_for(weights, "sentence", max_tokens=3, beam_size=beam_size))
        assert len(output.tokens) == 3

    def test_falls_back_when_the_prefix_leaves_nothing_to_say(self, hear):
        heard = hear(request_for("sentence", prefix=" The morning train leaves the station at 7."))
        assert words(heard.text) == words(sample("sentence").text)

    def test_times_words_across_a_pause(self, hear):
        first, second = sample("sentence").audio, sample("repeats").audio
        audio = np.concatenate([first, silence(1.5), second])
        heard = hear(Request(audio, languages=("en",), word_times=True, beam_size=5))
        assert "".join(word.text for word in heard.words) == heard.text
        times = [at for word in heard.words for at in (word.start_sample, word.end_sample)]
        assert times == sorted(times)
        assert all(0 < word.probability <= 1 for word in heard.words)
        ends = {word.text.strip(" .,"): to_seconds(word.end_sample) for word in heard.words}
        assert 0.8 < ends["station"] < to_seconds(len(first))
        assert to_seconds(len(first)) + 2.5 < ends["wrong"] <= ends["door"] <= to_seconds(len(audio))

    def test_times_words_after_a_prefix(self, hear):
        whole = hear(request_for("sentence", word_times=True)).words
        rest = hear(request_for("sentence", word_times=True, prefix=" The morning train", history=" Listen.")).words
        assert len(rest) == len(whole) - 3
        for word, same in zip(rest, whole[3:], strict=True):
            assert abs(word.start_sample - same.start_sample) <= to_samples(0.1)

    def test_batched_equals_alone(self, scheduler, weights):
        encode, vocabulary = weights.vocabulary.encode, weights.vocabulary
        jobs = [
            job_for(weights, "sentence"),
            job_for(weights, "thanks", beam_size=5, head=(vocabulary.previous, *encode(" Well."), vocabulary.start)),
            job_for(weights, "repeats", languages=tuple(vocabulary.language_codes), align=True),
            job_for(weights, "sentence", prefix=encode(" The morning"), beam_size=3, window_frames=800),
            job_for(weights, "thanks", draft=encode(" Thank me")),
        ]
        for job, batched in zip(jobs, outputs(scheduler, *jobs), strict=True):
            (alone,) = outputs(scheduler, job)
            assert (said(weights, batched.tokens), batched.language) == (said(weights, alone.tokens), alone.language)
            assert batched.mean_logprob == pytest.approx(alone.mean_logprob, abs=0.05)
            assert batched.token_starts == pytest.approx(alone.token_starts, abs=to_samples(0.1))

    def test_a_window_of_nan_harms_no_other_job(self, weights):
        good = job_for(weights, "thanks")
        feed = serve(weights, good, replace(good, samples=np.full_like(good.samples, np.nan)), replace(good))
        # PyTorch's attention on a CPU turns NaN into zeros. What matters is that no NaN is delivered.
        assert "not a number" in str(feed.results[1]) or np.isfinite(feed.results[1].mean_logprob)
        assert [words(weights.vocabulary.decode(feed.results[at].tokens)) for at in (0, 2)] == [["thank", "you"]] * 2

    def test_a_job_cancelled_after_its_first_step_stops_there_and_leaves_no_trace(self, weights):
        if not weights.capabilities.checks_drafts:
            pytest.skip("the backend generates whole sequences")
        feed = serve(weights, job_for(weights, "sentence", beam_size=5), cancel_after_batches=1)
        assert (feed.batch_sizes, feed.results) == ([1], {})
        output = serve(weights, job_for(weights, "thanks")).results[0]
        assert words(weights.vocabulary.decode(output.tokens)) == ["thank", "you"]


class TestBackends(Contract):
    @pytest.fixture(scope="class", params=BACKENDS)
    @classmethod
    def weights(cls, request, tiny_files, cache_path):
        backend, package, settings, *no_triton = request.param
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
        with pytest.MonkeyPatch.context() as patch:
            if no_triton:
                patch.setattr("whisper_live.backends.pytorch.devices.triton_fault", lambda device: "no compiler")
            return import_loader(backend)(tiny_files, BackendSettings(threads=1, cache_path=cache_path, **settings))


class TestOpenVino:
    """It shares its runner with ONNX Runtime, so only the tests whose result depends on the runtime are repeated."""

    @pytest.fixture(scope="class")
    @classmethod
    def weights(cls, tiny_files, cache_path):
        return import_loader("openvino")(tiny_files, BackendSettings(threads=1, cache_path=cache_path))

    scheduler, hear = vars(Contract)["scheduler"], vars(Contract)["hear"]
    _idle = vars(Contract)["_idle"]
    test_transcribes = Contract.test_transcribes
    test_times_words_across_a_pause = Contract.test_times_words_across_a_pause
    test_a_window_of_nan_harms_no_other_job = Contract.test_a_window_of_nan_harms_no_other_job
