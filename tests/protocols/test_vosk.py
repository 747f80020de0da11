"""Vosk's protocol, replayed as its clients speak it."""

import json

import numpy as np
import pytest
from websockets import ConnectionClosed
from websockets.sync.client import connect

from tests.protocols.adapters import SENTENCE, THANKS, pcm, pieces, says, started, two_turns
from tests.support import silence
from whisper_live.protocols.vosk import Vosk
from whisper_live.session.events import Final, Partial, Segment, TurnEnded


def ask(connection, message):
    connection.send(message)
    return json.loads(connection.recv())


def test_a_client_that_waits_for_each_reply(server_url):
    with connect(f"{server_url}/vosk") as connection:
        connection.send('{ "config" : { "sample_rate" : 16000 } }')
        replies = [ask(connection, piece) for piece in pieces(pcm(two_turns()), 6400)]
        replies.append(ask(connection, '{"eof" : 1}'))
        assert (list(connection), connection.close_code) == ([], 1000)
    text = " ".join(reply["text"] for reply in replies if "partial" not in reply).strip()
    assert says(text, f"{SENTENCE.text} {THANKS.text}")
    words = [word for reply in replies for word in reply.get("result", ())]
    assert " ".join(word["word"] for word in words) == text == text.lower().replace(".", "")
    assert 0.3 < words[0]["start"] < words[-1]["end"] < len(two_turns()) / 16_000
    assert all(0 < word["conf"] <= 1 for word in words)


def test_jigasi_sends_its_rate_as_a_float_and_does_not_wait(server_url):
    blocks = pieces(pcm(SENTENCE.audio, 48_000), 48_000)
    with connect(f"{server_url}/vosk?language=en-US&punctuate=true") as connection:
        for message in '{"config" : {"sample_rate" : 48000.0 }}', *blocks, '{"eof" : 1}':
            connection.send(message)
        replies = list(map(json.loads, connection))
    assert len(replies) == len(blocks) + 1
    text = "".join(reply["text"] for reply in replies if "partial" not in reply)
    assert (says(text, SENTENCE.text), text[0], text[-1]) == (True, "T", ".")


def test_asterisk_sends_no_config_and_takes_the_first_text(server_url):
    with connect(f"{server_url}/vosk?language=en", subprotocols=["ws"]) as connection:
        assert connection.subprotocol == "ws"
        replies = [ask(connection, piece) for piece in pieces(pcm(np.append(THANKS.audio, silence(1)), 8_000), 3200)]
        while not any(reply.get("text") for reply in replies):
            replies.append(ask(connection, b""))
        assert [reply["text"] for reply in replies if "partial" not in reply] == ["thank you"]
        connection.send('{"config": {"max_alternatives": 3, "words": 0, "phrase_list": ["yes", "[unk]"]}}')
        assert ask(connection, '{"reset" : 1}') == {"alternatives": [{"text": "", "confidence": 1}]}
        with pytest.raises(ConnectionClosed, match=r"1008.*config\.sample_rate"):
            ask(connection, '{"config": {"sample_rate": 1}}')


def test_a_result_waits_for_the_end_of_the_turn_and_takes_nothing_from_the_next():
    vosk, (first, second, third) = started(Vosk), (Segment(0, 1, text, "en") for text in (" Hi.", " Yes.", " No"))
    assert not list(vosk.encode([Final(first, 1), Partial(second, 0)], 0))
    assert list(vosk.audio_received(1)) == [{"partial": "hi yes"}]
    assert not list(vosk.encode([Final(second, 1), TurnEnded(1), Final(third, 1)], 0))
    assert [*vosk.audio_received(2), *vosk.audio_received(3)] == [{"text": "hi yes"}, {"partial": "no"}]
