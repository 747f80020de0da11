"""Scenarios: a seed draws options, a route and interruptions, and every reader must end with the words that were said.

    python -m tests.interruptions.scenarios --minutes 30
    python -m tests.interruptions.scenarios --first_seed 1234 --count 1 --verbose    # repeat one

Each reader gets each word once and in order, committed text never changes, and partials return within 2 s of the
server's catching up. The sockets, the server, the clients and the browser are real. The networks are the stand-ins of
`speech.py`. A seed fixes the speech and what happens to it, but not the timing of threads.
"""

import argparse
import asyncio
import logging
import random
import tempfile
import time
import traceback
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import pytest
from playwright.async_api import async_playwright

from tests.interruptions.network import Link, Server, chat_endpoint
from tests.interruptions.readers import WATCH_LINES, WATCH_OVERLAY, Judge, Reader
from tests.interruptions.routes import ROUTES
from tests.interruptions.speech import (
    WORD_SAMPLES,
    install_stand_ins,
    is_card_group,
    is_rare,
    record,
    write_script,
)
from tests.page.browser import launch_options
from whisper_live.audio import to_samples, to_seconds
from whisper_live.models.cache import DEFAULT_CACHE_PATH
from whisper_live.models.files import locate
from whisper_live.models.whisper.checkpoint import Checkpoint

CHUNK_S = 0.1
PARTIALS_RETURN_S = 2.0
"""Counted in spoken words of the stream. The speaker never makes up for lost time, so a busy machine slows both."""
PATIENCE_S = 40
"""How long to wait for something that must happen. Only a fault makes anybody wait this long."""
RECORDING_S = 100
RECORDING_SPEED = 20


@dataclass(frozen=True)
class Scenario:
    seed: int
    route: str
    language: str
    named_language: str | None
    latency: str
    recording: bool
    speakers: bool
    channels: str | None
    """Two channels, "separate" or "mixed"."""
    redaction: str | None
    """Who asks for it: the "client" or the "server"."""
    replacement: bool
    translation: bool
    hotwords: bool
    broadcast: bool
    interruptions: tuple[str, ...]

    @property
    def channel_count(self):
        return 2 if self.channels else 1


def draw_scenario(seed):
    draw = random.Random(seed)
    name = draw.choice([*ROUTES, *["client", "command", "page"] * 3])
    route, language = ROUTES[name], draw.choice(["en", "en", "ja"])

    def on(option, chance=0.5):
        return draw.random() < chance and option in route.offers

    recording = on("recording", 0.2) or name == "upload"
    broadcast = on("broadcast", 0.7) and not recording
    kinds = [*route.interruptions, *["viewers' drop"] * broadcast]
    return Scenario(
        seed,
        name,
        language,
        named_language=draw.choice([language, None]),
        latency=draw.choice(["low", "balanced", "accurate"]),
        recording=recording,
        speakers=on("speakers"),
        channels=draw.choice(["separate", "separate", "mixed"]) if on("channels") else None,
        redaction=draw.choice([None, None, "server", "client" if "redaction" in route.offers else None]),
        replacement=on("replacement"),
        translation=on("translation") or (broadcast and draw.random() < 0.3),
        hotwords=on("hotwords"),
        broadcast=broadcast,
        interruptions=tuple(draw.choices(kinds, k=draw.randint(1, 3))),
    )


class Run(AsyncExitStack):
    """One scenario, with a server of its own. `play` returns its faults."""

    def __init__(self, scenario, lexicon, browser, translation_url):
        super().__init__()
        self.scenario, self._browser = scenario, browser
        self._draw = random.Random(f"run {scenario.seed}")
        self._script = script = write_script(self._draw, overlaps=scenario.channels == "separate")
        self._audio, self._position = record(script, scenario.language, scenario.channel_count), 0
        self._judge = Judge(scenario, lexicon, script)
        spellings, indices = lexicon.spellings[scenario.language], [said.index for said in script]
        self.hotwords = [spellings[at].strip() for at in indices if is_rare(at) and scenario.hotwords]
        self.phrases = {
            "".join(spellings[at : at + 2]).strip(): spelling
            for spelling, at in lexicon.replacements.items()
            if at in indices and scenario.replacement
        }
        self._recording_end = self._sentence_end(to_samples(RECORDING_S))
        self.recording_bytes = self._audio[: self._recording_end].nbytes
        self._server = Server(
            latency=scenario.latency,
            redact=("pci",) * (scenario.redaction == "server"),
            translation_url=translation_url if scenario.translation else None,
        )
        self._context, self._viewers, self._faults = None, [], []
        self.readers, self.log = [], []

    async def play(self):
        try:
            async with self, asyncio.timeout(15 * PATIENCE_S):
                await self._play()
        except Exception:
            self._faults.append(f"the run failed: {traceback.format_exc()}")
        return self._faults

    async def open_tab(self, url, reader, watch, init_script=""):
        if self._context is None:
            display = {"viewport": {"width": 900, "height": 560}, "reduced_motion": "reduce"}
            self._context = await self._browser.new_context(**display, permissions=["microphone"])
            self._context.on("weberror", lambda error: self._faults.append(f"a script failed: {error.error}"))
            self._context.set_default_timeout(1000 * PATIENCE_S)
            self.push_async_callback(self._context.close)
        page = await self._context.new_page()
        await page.expose_function("report", reader.show)
        await page.add_init_script(init_script)
        await page.goto(url)
        await page.evaluate(watch)
        return page

    async def _play(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        await self._server.start()
        self.push_async_callback(self._server.stop)
        self.speaker_link = await self.enter_async_context(Link(self._server))
        self._viewer_link = await self.enter_async_context(Link(self._server))
        self._route = route = await self.enter_async_context(ROUTES[self.scenario.route](self))
        await route.start()
        if self.scenario.broadcast:
            await self._seat_viewers()
        if self.scenario.recording:
            await self._speak(10, at_once=True)
        if self.scenario.route == "command":  # It takes a while to start, and gives up if nothing answers at first.
            await self._until(lambda: self.speaker_link.has_answered, "the command never connected")
        for kind in self.scenario.interruptions:
            await self._speak(self._draw.uniform(1.5, 5))
            await self._interrupt(kind)
            if "drop" in route.interruptions and self._draw.random() < 0.3:  # Another one meets the resume.
                await self._speak(self._draw.uniform(0.1, 1.5))
                await self._interrupt("drop", longest_backlog_s=2)
            if not self.scenario.recording and kind != "viewers' drop":
                await self._expect_partials(kind)
            self.speaker_link.forget()
        end = self._recording_end if self.scenario.recording else self._sentence_end(self._position + to_samples(1))
        while self._position < end:
            await self._speak(min(CHUNK_S, to_seconds(end - self._position)))
        await asyncio.gather(route.finish(), self._interrupt_the_end())
        self.readers = [*route.readers, *self._viewers]
        await self._settle()
        self._faults += [fault for reader in self.readers for fault in self._judge.faults(reader, self._spoken)]

    async def _seat_viewers(self):
        await self._until(lambda: self._route.link_id, "no link came")
        url = f"http://{self._viewer_link.address}/watch/{self._route.link_id}"
        for query in ["", "language=de"][: 1 + self.scenario.translation]:
            name = "translated " * bool(query)
            self._viewers += [
                viewer := Reader(f"{name}viewer", translated=bool(query), by_segment=True),
                overlay := Reader(f"{name}overlay", translated=bool(query)),
            ]
            for page in await asyncio.gather(
                self.open_tab(f"{url}?{query}", viewer, WATCH_LINES),
                self.open_tab(f"{url}?overlay&{query}", overlay, WATCH_OVERLAY),
            ):
                await page.wait_for_function("() => document.body.dataset.state !== 'waiting'")

    async def _interrupt(self, kind, longest_backlog_s=22):
        draw, link = self._draw, self.speaker_link
        backlog_s = min(draw.choice([0, 2, 6, 15, 22]), longest_backlog_s)
        self.log.append(f"{kind} at {to_seconds(self._position):.1f} s, after word {len(self._spoken)}")
        match kind:
            case "change":
                await self._route.change(draw)
            case "burst":
                link.up.clear()
                await self._speak(draw.choice([0.3, 1.5]))
                await self._speak(max(backlog_s, 2), at_once=True)
            case "drop":  # The server's last messages may be lost, and it may not learn of the drop until later.
                link.down.clear()
                await self._speak(draw.choice([0, 0.5, 2]))
                link.cut(tell_server=draw.random() < 0.5)
                await self._speak(backlog_s, at_once=True)
            case "viewers' drop":
                self._viewer_link.cut()
                await self._speak(draw.choice([1, 4, 7]))
                self._viewer_link.restore()
            case "restart" | "crash":
                if kind == "crash":
                    link.cut(tell_server=False)
                    self._viewer_link.cut()
                stopping = asyncio.create_task(self._server.stop())
                link.forget()
                while not stopping.done():
                    await self._speak(CHUNK_S)
                await self._speak(backlog_s, at_once=True)
                await self._server.start()
                self._viewer_link.restore()
        self._server.voice_detector.latest_word = -1
        link.restore()

    async def _interrupt_the_end(self):
        """Sometimes lose the last text, or the last audio, while the speaker waits for the end."""
        if "drop" in self._route.interruptions and self._draw.random() < 0.3:
            self.log.append("drop at the end")
            self._draw.choice([self.speaker_link.up, self.speaker_link.down]).clear()
            await asyncio.sleep(1)
            self.speaker_link.cut()
            self.speaker_link.restore()

    async def _expect_partials(self, kind):
        """Speak on until the server has read the word that is being said, and then until partials show a later one."""
        deadline = time.monotonic() + PATIENCE_S
        # A server that separates channels holds some audio back, so the word before will do.
        while self._server.voice_detector.latest_word < self._spoken[-2:][0].index:
            assert time.monotonic() < deadline, f"the server never caught up after the {kind}"
            await self._speak(CHUNK_S)
            await asyncio.sleep(CHUNK_S)  # At half speed, so that the server can catch up on a busy machine too.
        if not self._route.shows_partials:
            return
        reader, caught_up = self._route.reader, self._spoken
        seen = len(reader.history)

        def has_partial():
            texts = ["".join(partial) for _, partials in reader.history[seen:] for partial in partials]
            return any(isinstance(at, int) and at >= caught_up[-1].index for at in self._judge.indices(*texts))

        while not has_partial():
            since = [said for said in self._spoken[len(caught_up) :] if not is_card_group(said.index)]
            if len(since) * WORD_SAMPLES > to_samples(PARTIALS_RETURN_S):
                self._faults.append(f"{reader.name}: no partial within {PARTIALS_RETURN_S} s after the {kind}")
                return
            await self._speak(CHUNK_S)

    async def _settle(self):
        """Wait until every reader has the last word. An overlay takes its time, so that people can read it."""
        wanted, deadline = {*self._judge.wanted(self._spoken)}, time.monotonic() + PATIENCE_S
        last = {max(said.index for said in self._spoken if said.voice == voice and said.index in wanted)
                for voice in {said.voice for said in self._spoken if said.index in wanted}}  # fmt: skip
        while time.monotonic() < deadline and not all(last <= {*self._judge.indices(*r.lines)} for r in self.readers):
            await asyncio.sleep(CHUNK_S)
        await asyncio.sleep(0.5)  # A word that comes twice may come last.

    @property
    def _spoken(self):
        return [said for said in self._script if said.start_sample + WORD_SAMPLES // 4 <= self._position]

    def _sentence_end(self, after_sample):
        """The first moment from this one on at which nobody is within a sentence."""
        for said, following in zip(self._script, self._script[1:], strict=False):
            end = said.start_sample + WORD_SAMPLES
            if said.ends_sentence and after_sample <= end <= following.start_sample:
                return end
        raise AssertionError("the script is too short")

    async def _speak(self, seconds, at_once=False):
        end = self._position + to_samples(seconds)
        end = min(end, self._recording_end) if self.scenario.recording else end
        assert end <= len(self._audio), "the script is too short"
        while self._position < end:
            chunk = self._audio[self._position : min(end, self._position + to_samples(1 if at_once else CHUNK_S))]
            self._position += len(chunk)
            pause_s = 0 if at_once else CHUNK_S / (RECORDING_SPEED if self.scenario.recording else 1)
            await asyncio.gather(self._route.say(chunk), asyncio.sleep(pause_s))
        await asyncio.sleep(0.001)

    async def _until(self, condition, fault):
        """Wait for a condition. A live source gives silence meanwhile, since a decoder needs some audio to start."""
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, fault
            if not self.scenario.recording:
                await self._route.say(0 * self._audio[: to_samples(CHUNK_S)])
            await asyncio.sleep(CHUNK_S)


async def play_all(seeds, lexicon, at_a_time, report):
    """Play the seeds' scenarios, several at a time since they mostly wait. `report` gets each run and its faults."""

    async def play_on():
        for seed in seeds:
            run = Run(draw_scenario(seed), lexicon, browser, translation_url)
            report(run, await run.play())

    seeds = iter(seeds)
    with chat_endpoint() as translation_url:
        async with async_playwright() as playwright, await playwright.chromium.launch(**launch_options()) as browser:
            await asyncio.gather(*(play_on() for _ in range(at_a_time)))


def describe(run, faults):
    return "\n  ".join([str(run.scenario), *run.log, *faults])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--first_seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10**9)
    parser.add_argument("--at_a_time", type=int, default=4)
    parser.add_argument("--verbose", action="store_true", help="print the log, and all that a failed run showed")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO if arguments.verbose else logging.ERROR)
    deadline, outcomes = time.monotonic() + 60 * arguments.minutes, Counter()

    def report(run, faults):
        outcomes[run.scenario.route, "FAILED" if faults else "passed"] += 1
        print(f"FAILED {describe(run, faults)}" if faults else f"Seed {run.scenario.seed} passed", flush=True)
        for reader in run.readers * (arguments.verbose and bool(faults)):
            print(reader.name, *((lines[-2:], partials) for lines, partials in reader.history), sep="\n  ")

    vocabulary = Checkpoint(locate("tiny", Path(DEFAULT_CACHE_PATH).expanduser())).vocabulary
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    seeds = takewhile(lambda _: time.monotonic() < deadline, seeds)
    asyncio.run(play_all(seeds, install_stand_ins(pytest.MonkeyPatch(), vocabulary), arguments.at_a_time, report))
    print(*(f"{route}: {count} {outcome}" for (route, outcome), count in sorted(outcomes.items())), sep="\n")
    raise SystemExit(any(outcome == "FAILED" for _, outcome in outcomes))


if __name__ == "__main__":
    main()
