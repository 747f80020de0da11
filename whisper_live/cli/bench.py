"""Find how many live streams a server holds.

Each round plays the recordings on more streams at once, at the pace of speech, until the lag passes the limit.
Text lag runs from a word's end until it is shown correctly, and final lag from a phrase's end to its final text.
"""

import argparse
import asyncio
import json
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import cycle

import numpy as np

from whisper_live.audio import Samples, to_samples
from whisper_live.audio.files import AudioFile
from whisper_live.client.bench import JOINING_S, Playback, as_frames, play, search_counts
from whisper_live.client.connection import Endpoint
from whisper_live.client.events import ServerError
from whisper_live.client.lag import score, summary
from whisper_live.client.options import API_KEY_VARIABLE, Options, api_key_from_environment
from whisper_live.errors import AudioError, OptionError
from whisper_live.progress import progress_bar
from whisper_live.protocols.segments import parse_segment
from whisper_live.runtime.process import raise_file_limit
from whisper_live.session.options import LATENCIES
from whisper_live.transcripts import printable
from whisper_live.transcripts.breaks import Piece, spread

_LATE_S = 0.25


@dataclass(frozen=True, slots=True)
class Round:
    streams: int
    text_lag_s: tuple[float, float] | None
    """The median and the 95th percentile."""
    final_lag_s: tuple[float, float] | None
    failed_streams: int
    held: bool
    note: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the server, such as ws://localhost:9090")
    add("audio", metavar="AUDIO", nargs="+", help="recordings of speech like your users'")
    add("--max_lag", type=float, default=1.0, metavar="S", help="the limit on p95 text lag (default: %(default)g)")
    add("--seconds", type=float, default=30.0, metavar="S", help="of audio in a round (default: %(default)g)")
    add("--streams", type=int, default=1, metavar="N", help="in the first round (default: %(default)s)")
    add("--max_streams", type=int, default=1024, metavar="N", help="go no higher (default: %(default)s)")
    add("-l", "--language", help="default: detect")
    add("-m", "--model", help="default: the server's")
    add("--latency", choices=LATENCIES, help="default: the server's")
    add("--api_key", metavar="KEY", help=f"or set {API_KEY_VARIABLE}")
    add("--json", action="store_true", help="print JSON in place of the table")


def run(arguments: argparse.Namespace) -> int:
    for name in "max_lag", "seconds", "streams", "max_streams":
        if not 0 < getattr(arguments, name) < math.inf:
            raise OptionError(f"--{name} must be a number above 0")
    endpoint = Endpoint(arguments.url, arguments.api_key or api_key_from_environment())
    options = Options(language=arguments.language, model=arguments.model, latency=arguments.latency)
    clips = [as_frames(_read(source, arguments.seconds)) for source in arguments.audio]
    raise_file_limit()
    # The server first transcribes each recording as a file. That gives the words to look for, and loads the model.
    as_file = replace(options, live=False, word_timestamps=True).handshake()
    trials = [asyncio.run(play(endpoint, as_file, clip)) for clip in clips]
    if fault := next((trial.fault for trial in trials if trial.fault), None):
        raise ServerError(printable(fault))
    if not any(references := [_timed_words(trial) for trial in trials]):
        raise AudioError("the server heard no speech in the recordings")

    rounds: list[Round] = []

    def is_held(count: int) -> bool:
        with progress_bar(_streams(count), math.ceil(arguments.seconds + JOINING_S)) as advance:
            playbacks = asyncio.run(_play_all(endpoint, options, clips, count, advance))
        rounds.append(_judge(playbacks, references, arguments.max_lag))
        print(f"  p95 text lag {_pair(rounds[-1].text_lag_s).split()[-1]} s", file=sys.stderr)
        return rounds[-1].held

    try:
        search_counts(arguments.streams, arguments.max_streams, is_held)
    finally:
        if rounds:  # The rounds so far are also reported after Ctrl-C.
            _report(sorted(rounds, key=lambda some: some.streams), printable(trials[0].served_by), arguments)
    return 0


def _read(source: str, seconds: float) -> Samples:
    """Return the recording's first seconds. A shorter one is repeated, after a pause."""
    with AudioFile(source) as file:
        return np.resize(np.pad(file.beginning(seconds), (0, to_samples(1))), to_samples(seconds))


def _timed_words(trial: Playback) -> list[Piece]:
    """Return the words of a transcript. If the backend gives no word times, they are spread over each segment."""
    parts = [part for segment in map(parse_segment, trial.finals.values()) for part in segment.words or [segment]]
    return [word for part in parts for word in spread(Piece(part.text, part.start, part.end))]


async def _play_all(
    endpoint: Endpoint, options: Options, clips: Sequence[list[bytes]], count: int, advance: Callable[[], None]
) -> list[Playback]:
    playing = asyncio.gather(
        *(play(endpoint, options.handshake(), clips[at % len(clips)], JOINING_S * at / count) for at in range(count))
    )
    while not (await asyncio.wait([playing], timeout=1))[0]:
        advance()
    return playing.result()


def _judge(playbacks: Sequence[Playback], references: Sequence[list[Piece]], max_lag_s: float) -> Round:
    figures = summary([score(playback.views, words) for playback, words in zip(playbacks, cycle(references))])
    text, final = (
        (figures[f"{kind}_p50_s"], figures[f"{kind}_p95_s"]) if f"{kind}_p50_s" in figures else None
        for kind in ("shown", "turn")
    )
    faults = [playback.fault for playback in playbacks if playback.fault]
    notes = [f"{len(faults)} failed: {printable(faults[0])}"] if faults else []
    if (late_s := max(playback.late_s for playback in playbacks)) > _LATE_S:
        notes.append(f"this client was up to {late_s:.1f} s late itself")
    held = not faults and text is not None and text[1] <= max_lag_s
    return Round(len(playbacks), text, final, len(faults), held, "; ".join(notes))


def _report(rounds: Sequence[Round], served_by: str, arguments: argparse.Namespace) -> None:
    most = max((some.streams for some in rounds if some.held), default=0)
    if arguments.json:
        print(json.dumps({"served_by": served_by, "streams_held": most, "rounds": list(map(asdict, rounds))}))
        return
    print(f"{'streams':>7}  {'text lag p50 / p95':>18}  {'final lag p50 / p95':>19}  held")
    for some in rounds:
        verdict = f"{'yes' if some.held else 'no':<4}  {some.note}".rstrip()
        print(f"{some.streams:>7}  {_pair(some.text_lag_s):>18}  {_pair(some.final_lag_s):>19}  {verdict}")
    bound = "at least " if rounds[-1].held else ""
    print(f"\n{served_by} holds {bound}{_streams(most)} with a p95 text lag of at most {arguments.max_lag:g} s.")


def _streams(count: int) -> str:
    return f"{count} stream{'s' * (count != 1)}"


def _pair(lags_s: tuple[float, float] | None) -> str:
    return f"{lags_s[0]:.2f} / {lags_s[1]:.2f}" if lags_s else "-"
