"""Resuming a call whose channels had come to different times."""

import numpy as np

from tests.protocols.adapters import SENTENCE, THANKS, says
from tests.servers import talk
from tests.support import silence
from whisper_live.audio import to_seconds


async def test_a_channel_that_was_ahead_is_transcribed_from_its_own_time_on(server_url):
    ahead = np.concatenate([THANKS.audio, silence(5), SENTENCE.audio])
    behind = np.concatenate([silence(1.5), SENTENCE.audio])
    call = np.stack([ahead, np.pad(behind, (0, len(ahead) - len(behind)))], axis=1)
    offsets = [100 + to_seconds(len(THANKS.audio)) + 4, 0]
    options = {"channels": 2, "separate_channels": True, "progress": True, "time_offset": 100}
    heard = await talk(server_url, call, channel_offsets=offsets, **options)
    assert [(final["channel"], says(final["text"], SENTENCE.text)) for final in heard.finals] == [(1, True), (0, True)]
    assert [round(float(final["start"]) - 100) for final in heard.finals] in ([1, 6], [2, 6])
    first_text = next(at for at, message in enumerate(heard.messages) if "segments" in message)
    assert all(float(message.get("final_until", 0)) < offsets[0] for message in heard.messages[: first_text + 1])


async def test_offsets_need_separate_channels(server_url):
    (error,) = (await talk(server_url, b"", channel_offsets=[1])).statuses("ERROR")
    assert "separate_channels" in error
