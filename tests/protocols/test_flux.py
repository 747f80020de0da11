"""Deepgram's Flux API, with its SDK."""

import json

import pytest
from deepgram import DeepgramClient, DeepgramClientEnvironment
from deepgram.listen.v2 import types
from websockets import InvalidStatus
from websockets.sync.client import connect

from tests.protocols.adapters import KEY, SENTENCE, THANKS, pcm, pieces, says, started, two_turns
from tests.servers import http_url
from whisper_live.protocols.base import Setup
from whisper_live.protocols.deepgram_flux import Flux
from whisper_live.session.events import (
    Final,
    Flushed,
    Partial,
    Segment,
    TurnEnded,
    TurnPaused,
    TurnResumed,
    TurnStarted,
)

PCM = {"encoding": "linear16", "sample_rate": "16000"}


def valid(message):
    fields = json.loads(json.dumps(message)) if isinstance(message, dict) else message.model_dump(exclude_unset=True)
    return getattr(types, f"ListenV2{fields['type']}").model_validate(fields, strict=True)


def test_turns_end_by_their_meaning(server_url):
    url, http = server_url, http_url(server_url)
    hosts = DeepgramClientEnvironment(base=http, production=url, agent=url, agent_rest=http)
    flux = DeepgramClient(api_key=KEY, environment=hosts).listen.v2
    with flux.connect(model="flux-general-en", eot_timeout_ms=1000, **PCM) as live:
        for piece in pieces(pcm(two_turns())):
            live.send_media(piece)
        live.send_close_stream()
        messages = list(map(valid, live))
    connected, *turns = messages
    assert (connected.type, [message.sequence_id for message in messages]) == ("Connected", list(range(len(messages))))
    edges = [turn for turn in turns if turn.event != "Update"]
    assert [(turn.event, turn.turn_index) for turn in edges] == [
        (event, index) for index in (0, 1) for event in ("StartOfTurn", "EndOfTurn")
    ]
    for end, spoken in zip(edges[1::2], (SENTENCE, THANKS), strict=True):
        assert says(end.transcript, spoken.text)
        assert " ".join(word.word for word in end.words) == end.transcript
        assert 0 < end.end_of_turn_confidence <= 1
        assert end.trigger == ("model" if end.end_of_turn_confidence >= 0.7 else "timeout")


def test_eager_ends_resumed_turns_and_triggers():
    def said(text):
        return Final(Segment(0, 1, text, "en"), 1)

    events = [
        *(TurnStarted(0), TurnEnded(1)),  # A noise.
        *(TurnStarted(0), Partial(said(" My").segment, 0), said(" My number"), TurnPaused(1, 0.1), TurnResumed(1)),
        *(said(" is 5."), TurnPaused(1, 0.5), TurnResumed(1), said(" No, 6."), TurnPaused(1, 0.6), TurnEnded(1, 0.6)),
        *(TurnStarted(1), said(" And"), TurnEnded(2, 0.1), Flushed(2)),
    ]
    messages = map(valid, started(Flux, {"eager_eot_threshold": "0.4"}).encode(events, 0))
    assert [(turn.turn_index, turn.event, turn.transcript, turn.trigger) for turn in messages] == [
        (0, "StartOfTurn", "My", None),
        (0, "EagerEndOfTurn", "My number is 5.", None),
        (0, "TurnResumed", "My number is 5.", None),
        (0, "EagerEndOfTurn", "My number is 5. No, 6.", None),
        (0, "EndOfTurn", "My number is 5. No, 6.", "timeout"),
        (1, "StartOfTurn", "And", None),
        (1, "EndOfTurn", "And", "manual"),
    ]


def test_configure_is_answered_at_once_and_takes_effect_between_turns():
    def configure(**fields):
        return valid(next(flux.receive(json.dumps({"type": "Configure", **fields}))))

    flux = started(Flux, PCM)
    list(flux.encode([TurnStarted(0)], 0))
    assert configure(thresholds={"eager_eot_threshold": 0.8}).type == "ConfigureFailure"
    assert configure(thresholds={"eot_timeout_ms": 900}, keyterms=["Oslo"]).thresholds.eot_timeout_ms == 900
    assert list(flux.receive(b"audio")) == [b"audio"]
    list(flux.encode([TurnEnded(1)], 0))
    setup, _ = flux.receive(b"audio")
    assert (type(setup), setup.options.hotwords, setup.options.semantic_turns.max_pause_ms) == (Setup, "Oslo", 900)
    flux = started(Flux)  # A new Setup would need the container's header again.
    assert "container" in configure(keyterms=["Oslo"]).description


def test_a_bad_threshold_is_refused(server_url):
    with pytest.raises(InvalidStatus, match="400") as refusal:
        connect(f"{server_url}/v2/listen?eot_threshold=0.1")
    assert refusal.value.response.headers["dg-error"].startswith("eot_threshold")
