"""The rounds in which a front end runs the voice detector."""

import asyncio

import pytest

from tests.harness import silence
from whisper_live.audio.vad import Vad, VadStream
from whisper_live.server.service import vad


class Eager:
    """A stream that asks for the next round as soon as it has been scored."""

    def __init__(self, batcher, load_level):
        self.load_level, self.rounds, self._batcher = load_level, 0, batcher
        batcher.ask(self)

    def unscored(self):
        self.rounds += 1
        return VadStream(), silence(0.1)

    def scored(self, samples, probabilities):
        self._batcher.ask(self)


@pytest.mark.parametrize(("levels", "waits"), [((4, 4), True), ((4, 0), False)])
async def test_rounds_are_spaced_out_only_if_every_streams_model_is_behind(monkeypatch, levels, waits):
    monkeypatch.setitem(vad._GAPS_BY_LOAD_LEVEL_S, 4, 3600)
    batcher = vad.VadBatcher(Vad())
    first, _ = (Eager(batcher, level) for level in levels)
    await asyncio.sleep(1)
    batcher.close()
    assert (first.rounds == 1) == waits
