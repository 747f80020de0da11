"""Clients that go on talking, at the pace of speech, while replicas come and go."""

import asyncio
import time
from contextlib import asynccontextmanager

import jiwer

from tests.harness import words
from whisper_live.audio import to_samples, to_seconds
from whisper_live.client import AsyncTranscriber, Final, Options, Partial, Ready, Reconnecting

_FRAME_S = 0.1
_MOST_AHEAD_S = 10


class Speaker:
    def __init__(self, passages):
        self.said = []
        self.events = []
        self.away_s = []
        """For each move, the time from noticing the loss to being served again."""
        self.stopping = False
        self._passages = passages

    @property
    def text(self):
        return " ".join(event.segment.text for event in self.events if isinstance(event, Final))

    @property
    def moves(self):
        """Why it had to reconnect, each time."""
        return [event.reason for event in self.events if isinstance(event, Reconnecting)]

    @property
    def in_mid_speech(self):
        """Whether a replica has shown words that are not yet final."""
        last = next((e for e in reversed(self.events) if isinstance(e, Partial | Final | Reconnecting)), None)
        return isinstance(last, Partial) and bool(last.segment.text)

    @property
    def _final_until_s(self):
        return max((event.segment.end for event in self.events if isinstance(event, Final)), default=0)

    def errors(self):
        said = " ".join(speech.text for speech in self.said)
        return jiwer.process_words(" ".join(words(said)), " ".join(words(self.text)))

    async def run(self, url, **connect):
        async with AsyncTranscriber(url, Options(language="en"), retry_seconds=200, **connect) as transcriber:
            lost_s = None
            async for event in transcriber.stream(self._frames()):
                self.events.append(event)
                if isinstance(event, Reconnecting):
                    lost_s = time.monotonic()
                elif isinstance(event, Ready) and lost_s:
                    self.away_s.append(time.monotonic() - lost_s)

    async def _frames(self):
        clock = asyncio.get_running_loop().time
        for speech in self._passages:
            # A speaker pauses between passages while the text is far behind, so a slow machine gathers no backlog.
            sent_s = to_seconds(sum(len(passage.audio) for passage in self.said))
            while not self.stopping and self._final_until_s < sent_s - _MOST_AHEAD_S:
                await asyncio.sleep(_FRAME_S)
            if self.stopping:
                return
            due_s = clock()
            self.said.append(speech)
            for at in range(0, len(speech.audio), size := to_samples(_FRAME_S)):
                due_s += _FRAME_S
                await asyncio.sleep(due_s - clock())
                yield speech.audio[at : at + size]


async def wait_for(condition, timeout_s=90, every_s=0.05):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(every_s)


@asynccontextmanager
async def speaking(url, scripts, **connect):
    """Run a speaker for each iterable of recordings. When the block ends, each completes its current one."""
    speakers = [Speaker(passages) for passages in scripts]
    async with asyncio.TaskGroup() as tasks:
        for speaker in speakers:
            tasks.create_task(speaker.run(url, **connect))
            await wait_for(lambda speaker=speaker: any(isinstance(event, Ready) for event in speaker.events))
        yield speakers
        for speaker in speakers:
            speaker.stopping = True
