"""The listening half of a voice agent: collect each turn, reply when it ends, and stop replying if the user cuts in.

whisper-live serve
python examples/voice_agent.py
"""

import argparse
import asyncio
from contextlib import suppress

from whisper_live.client import AsyncTranscriber, EndOfTurn, Final, Microphone, Options, Partial


async def reply(turn: str) -> None:
    """Call your language model and your speech synthesis here."""
    print(f"You said: {turn}")


async def converse(url: str) -> None:
    turn, replying = "", None
    options = Options(language="en", turn_detection="semantic")
    with Microphone() as microphone:
        async with AsyncTranscriber(url, options) as transcriber, asyncio.TaskGroup() as tasks:
            async for event in transcriber.stream(microphone):
                match event:
                    case Partial(segment) if segment.text and replying:
                        replying.cancel()
                    case Final(segment):
                        turn += segment.text
                    case EndOfTurn() if turn:
                        replying, turn = tasks.create_task(reply(turn.strip())), ""


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--url", default="ws://localhost:9090")
with suppress(KeyboardInterrupt):
    asyncio.run(converse(parser.parse_args().url))
