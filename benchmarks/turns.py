"""Ending turns by meaning against the silence rule, on the speech of benchmarks/turn_speech.py.

    python -m benchmarks.turns FOLDER                                 on a simulated clock, with modelled delays
    python -m benchmarks.turns FOLDER --live                          over WebSockets, on a server that it starts
    python -m benchmarks.turns FOLDER --url URL --background 100 --clients 24 --seconds 35

Prints a JSON line for each rule and kind of speech. A delay runs from the end of a turn's last word to the signal.
"""

import argparse
import asyncio
import io
import json
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import httpx
import numpy as np
import soundfile

from benchmarks import corpus, simulation, turn_speech
from benchmarks.gpu_streams import Loop
from benchmarks.listening import stream, turn_ends
from benchmarks.support import error_rate, forking_context
from tests.harness import http_url, metric, process_server
from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds
from whisper_live.client.bench import JOINING_S, as_frames, play
from whisper_live.client.connection import Endpoint
from whisper_live.client.options import Options
from whisper_live.session.events import TurnEnded
from whisper_live.session.options import SemanticTurns, SessionOptions

RULES = {"silence": None, "semantic": SemanticTurns()}
TOLERANCE_S = 0.5
"""A signal belongs to a labelled pause if the speech that it ends is this close to it."""
FRAME_S = 0.02
REPLY_S = 0.5
"""A live client starts its next turn no sooner than this after the signal, and does not play the rest of the gap."""
STREAMS_PER_PROCESS = 50


@dataclass
class Outcome:
    """What one stream said and was told. Times count from the stream's start."""

    speaker: turn_speech.Speaker
    rule: str
    middles_s: list = field(default_factory=list)
    ends_s: list = field(default_factory=list)
    signals: list = field(default_factory=list)
    """For each end of turn, where its speech ended and when it was signalled."""
    text: str | None = None
    """The transcript, if all of the speech was played."""
    late_s: float = 0.0
    """The longest delay of a frame that was the client's own fault."""

    def signalled_s(self, word_end_s):
        return max((at_s for end_s, at_s in self.signals if abs(end_s - word_end_s) < TOLERANCE_S), default=None)


def figures(outcomes):
    cuts = [one.signalled_s(middle_s) is not None for one in outcomes for middle_s in one.middles_s]
    ends = [(end_s, one.signalled_s(end_s)) for one in outcomes for end_s in one.ends_s]
    delays_s = [at_s - end_s for end_s, at_s in ends if at_s is not None]
    elsewhere = [
        all(abs(end_s - label_s) >= TOLERANCE_S for label_s in (*one.middles_s, *one.ends_s))
        for one in outcomes
        for end_s, _ in one.signals
        if end_s < max(one.ends_s, default=0)
    ]
    median_s, p90_s = np.percentile(delays_s or [np.nan], [50, 90]).round(3)
    # The limit counts from where the server heard the speech end, which can be before the labelled end.
    limit_s = SemanticTurns().max_pause_ms / 1000
    waits = [
        any(abs(end_s - label_s) < TOLERANCE_S and at_s - end_s >= limit_s for end_s, at_s in one.signals)
        for one in outcomes
        for label_s in one.ends_s
    ]
    whole = [one for one in outcomes if one.text is not None]
    return {
        "mid_clause_pauses": len(cuts),
        "ended_there": sum(cuts),
        "ended_elsewhere": sum(elsewhere),
        "finished_turns": len(ends),
        "without_signal": len(ends) - len(delays_s),
        "waited_for_limit": sum(waits),
        "median_delay_s": median_s,
        "p90_delay_s": p90_s,
        "wer": error_rate([one.speaker for one in whole], [one.text for one in whole]),
    }


def report(outcomes):
    for kinds in ["read"], ["calls"], ["read", "calls"]:
        for rule in RULES:
            chosen = [one for one in outcomes if one.rule == rule and one.speaker.kind in kinds]
            if len({one.speaker.kind for one in chosen}) == len(kinds):
                print(json.dumps({"speech": " and ".join(kinds), "rule": rule, **figures(chosen)}), flush=True)


def measure_simulated(arguments):
    model, outcomes = simulation.load_model(arguments), []

    def simulate(recordings, **options):
        return simulation.simulate_all(model, [(audio, SessionOptions(("en",), **options)) for audio in recordings])

    speakers = turn_speech.speakers(arguments, lambda audios: [run.text for run in simulate(audios, live=False)])
    for rule in arguments.rules:
        # Partials would cost much, and change no final.
        runs = simulate([one.audio for one in speakers], semantic_turns=RULES[rule], partials=False)
        for one, run in zip(speakers, runs, strict=True):
            signals = [(to_seconds(event.at_sample), s) for s, event in run.events if isinstance(event, TurnEnded)]
            outcomes.append(Outcome(one, rule, one.middles_s, one.ends_s, signals, run.text))
    report(outcomes)


async def speak(url, speaker, rule, seconds):
    """Play the speaker's audio in real time, for at most `seconds`."""
    outcome, pcm = Outcome(speaker, rule), (speaker.audio.clip(-1, 1) * 32767).astype("<i2")
    began, position, ends = 0.0, 0, []

    def note_signals():
        outcome.signals = [(end_s, at_s - began) for end_s, at_s in ends]

    async def frames():
        nonlocal began, position
        began, sent, size = time.monotonic(), 0, to_samples(FRAME_S)
        middles_s, ends_s, next_turn = list(speaker.middles_s), list(speaker.ends_s), None
        while position < len(pcm) and to_seconds(sent) < seconds:
            due_s = began + to_seconds(sent + size)
            await asyncio.sleep(due_s - time.monotonic())
            outcome.late_s = max(outcome.late_s, time.monotonic() - due_s)
            yield pcm[position : position + size].tobytes()
            note_signals()
            sent, position = sent + size, position + size
            # A pause too close to the end of the stream is not scored, since that end gives a signal too.
            scored_s = min(to_seconds(position), seconds + to_seconds(position - sent) - turn_speech.TURN_GAP_S)
            if middles_s and middles_s[0] <= scored_s:
                outcome.middles_s.append(middles_s.pop(0) - to_seconds(position - sent))
            if ends_s and ends_s[0] <= scored_s:
                next_turn = to_samples(ends_s[0] + turn_speech.TURN_GAP_S)
                outcome.ends_s.append(ends_s.pop(0) - to_seconds(position - sent))
            if next_turn and (at_s := outcome.signalled_s(outcome.ends_s[-1])) and to_seconds(sent) > at_s + REPLY_S:
                position, next_turn = max(position, next_turn), None

    heard = await stream(url, frames(), turn_ends(ends), progress=True, turn_detection=rule)
    note_signals()
    outcome.text = heard.text if position >= len(pcm) else None
    return outcome


def play_background(url, clips):
    """Play pairs of frames and a delay, and return their faults."""

    async def together():
        return await asyncio.gather(*(play(Endpoint(url), Options(language="en").handshake(), *one) for one in clips))

    return [one.fault for one in asyncio.run(together()) if one.fault]


def upload(url, recordings):
    texts = []
    for audio in recordings:
        soundfile.write(file := io.BytesIO(), audio, SAMPLE_RATE, format="WAV")
        route = http_url(url, "/v1/audio/transcriptions")
        reply = httpx.post(route, files={"file": file}, data={"language": "en"}, timeout=None)
        texts.append(reply.raise_for_status().json()["text"])
    return texts


def measure_live(url, arguments):
    speakers, count = turn_speech.speakers(arguments, partial(upload, url)), arguments.background
    streams = [(speaker, rule) for speaker in speakers for rule in arguments.rules]  # The rules take turns.

    async def speak_all():
        free = asyncio.Semaphore(arguments.clients)

        async def speak_when_free(index, speaker, rule):
            await asyncio.sleep(min(index, arguments.clients) / arguments.clients)
            async with free:
                return await speak(url, speaker, rule, arguments.seconds)

        return await asyncio.gather(*(speak_when_free(index, *each) for index, each in enumerate(streams)))

    if not count:
        outcomes, conditions = asyncio.run(speak_all()), {}
    else:
        if arguments.clients < len(streams) or arguments.seconds == np.inf:
            raise SystemExit(f"To stay among the background streams, give --seconds and --clients {len(streams)}")
        loop, processes = (
            Loop.of(corpus.recordings(arguments.folder, arguments.prefix)),
            -(-count // STREAMS_PER_PROCESS),
        )
        seconds = JOINING_S + arguments.seconds + 1
        clips = [
            (as_frames(loop.clip(at / count, seconds)[0][: to_samples(seconds)]), JOINING_S * at / count)
            for at in range(count)
        ]
        with forking_context().Pool(processes) as pool:
            playing = pool.starmap_async(play_background, [(url, clips[at::processes]) for at in range(processes)])
            time.sleep(JOINING_S)
            outcomes = asyncio.run(speak_all())
            conditions = {"load_level": metric(url, "load_level")}
            conditions["background_faults"] = [fault for share in playing.get() for fault in share]
    report(outcomes)
    print(json.dumps({"background": count, **conditions, "client_late_s": round(max(o.late_s for o in outcomes), 3)}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    simulation.add_arguments(parser)
    turn_speech.add_arguments(parser)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--live", action="store_true", help="start a server with --model, and measure in real time")
    parser.add_argument("--url", help="measure this running server in real time")
    parser.add_argument("--clients", type=int, default=1, help="how many speakers are played at once")
    parser.add_argument("--seconds", type=float, default=np.inf, help="the longest that a speaker is played")
    parser.add_argument("--background", type=int, default=0, help="other streams that speak meanwhile")
    arguments = parser.parse_args()
    if not (arguments.live or arguments.url):
        measure_simulated(arguments)
        return
    with ExitStack() as stack:
        flags = "--model", arguments.model, "--device", arguments.device
        measure_live(arguments.url or stack.enter_context(process_server(*flags)).url, arguments)


if __name__ == "__main__":
    main()
