"""The translation queue, with translators that are slow or stuck, on a clock that jumps."""

import asyncio
import selectors
from types import SimpleNamespace

import pytest

from tests.enrich.script import final
from whisper_live.audio import to_samples
from whisper_live.enrich import translation
from whisper_live.enrich.translation import Translation, TranslationQueue, Untranslated
from whisper_live.enrich.translators import Translator
from whisper_live.session.events import Notice, Segment
from whisper_live.session.options import SessionOptions


class JumpingLoop(asyncio.SelectorEventLoop):
    """Its clock goes straight to the next timer."""

    def __init__(self):
        super().__init__(selector := selectors.SelectSelector())
        self.now_s = 0.0
        selector.select = lambda timeout: setattr(self, "now_s", self.now_s + timeout) or []

    def time(self):
        return self.now_s


class OneAtATime(Translator):
    def __init__(self, seconds, stuck_on=None):
        self._seconds, self._stuck_on, self._lock = seconds, stuck_on, asyncio.Lock()

    async def translate(self, sentence, source, target):
        await asyncio.sleep(1e6 if sentence == self._stuck_on else 0)
        async with self._lock:
            await asyncio.sleep(self._seconds)
        return "这项目" if target == "zh" else sentence.upper()

    async def close(self):
        pass


@pytest.fixture
def results(monkeypatch):
    """Gives a queue a segment every 2 s, or all at once, and returns its texts and its warnings."""

    async def run(translator, count, paced, target="de", earlier=(), **options):
        async def speak():
            for index in range(count):
                await asyncio.sleep(2 * paced)
                queue.put([final(f" s{index}", to_samples(2 * index))], 0)
            await asyncio.sleep(0 if paced or not options["live"] else 2 * count)
            queue.end()

        monkeypatch.setattr(translation, "time", SimpleNamespace(monotonic=asyncio.get_running_loop().time))
        queue = TranslationQueue(translator, target, SessionOptions(**options), earlier)
        speaking = asyncio.create_task(speak())
        found = [result async for result in queue]
        await speaking
        texts = [result.text for result in found if isinstance(result, Translation)]
        return texts, list(dict.fromkeys(result.message for result in found if isinstance(result, Notice)))

    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        yield lambda *arguments, **options: runner.run(run(*arguments, **options))


def test_a_recording_waits_for_a_slow_translator_that_answers(results):
    assert results(OneAtATime(25), 50, paced=False, live=False) == ([f" S{n}" for n in range(50)], [])


def test_live_audio_that_comes_faster_than_real_time_is_not_late(results):
    assert results(OneAtATime(1.5), 200, paced=False, live=True) == ([f" S{n}" for n in range(200)], [])


def test_a_live_translation_that_falls_behind_warns_and_then_skips(results):
    texts, (warning, skip, *_) = results(OneAtATime(5), 200, paced=True, live=True)
    assert (texts[0], texts[-1], len(texts) < 150) == (" S0", " S199", True)
    assert "German is over 10 s behind" in warning
    assert "is not translated into German: the translator fell 120 s behind" in skip


def test_a_lost_request_costs_only_its_own_segment(results):
    texts, [warning] = results(OneAtATime(1, stuck_on="s1"), 20, paced=False, live=False)
    assert (len(texts), "from 2.0 to 2.2 s" in warning) == (19, True)


def test_a_dead_translator_gives_up_the_backlog(results):
    texts, warnings = results(OneAtATime(1e6), 100, paced=False, live=False)
    assert (texts, len(warnings), "from 10.0 to 198.2 s" in warnings[-1]) == ([], 6, True)


def test_a_resumed_streams_earlier_segments_come_first(results):
    earlier = [Untranslated(Segment(0, 1, f" {target}", ""), 0, target) for target in ("de", "fr")]
    assert results(OneAtATime(1), 1, False, earlier=earlier, live=False, languages=("en",)) == ([" DE", " S0"], [])


@pytest.mark.parametrize(("target", "text"), [("zh-CN", "这项目"), ("zh-TW", "這項目"), ("zh-HK", "這項目")])
def test_chinese_comes_in_the_script_that_was_asked_for(results, target, text):
    assert results(OneAtATime(1), 1, False, target, live=False) == ([text], [])
    assert asyncio.run(translation.translate_text(OneAtATime(1), "這项目", "zh", target)) == text
