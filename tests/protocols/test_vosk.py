"""Vosk's protocol, replayed as its clients speak it."""

import json
import select
import socket
import time
from collections import deque

import numpy as np
import pytest
from websockets import ConnectionClosed
from websockets.client import ClientProtocol
from websockets.frames import Opcode
from websockets.sync.client import connect
from websockets.uri import parse_uri

from tests.protocols.adapters import SENTENCE, THANKS, pcm, pieces, port_of, says, started, two_turns
from tests.servers import thread_server
from tests.support import silence
from whisper_live.protocols.vosk import Vosk
from whisper_live.server.hosting import listen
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


def test_jigasi_gets_the_last_words_while_the_participant_is_muted(server_url):
    blocks = pieces(pcm(THANKS.audio, 48_000), 48_000)
    with connect(f"{server_url}/vosk?language=en") as connection:
        connection.send('{"config" : {"sample_rate" : 48000.0 }}')
        for _ in range(2):  # The participant speaks, and mutes at once.
            for block in blocks:
                connection.send(block)
            while "partial" in (reply := json.loads(connection.recv(60))):
                pass
            assert reply["text"] == "thank you"


def test_a_result_that_is_sent_ahead_counts_as_the_next_reply():
    vosk, turn = started(Vosk), [Final(Segment(0, 1, " Hi.", "en"), 1), TurnEnded(1)]
    assert [*vosk.encode(turn, 0), *vosk.receive(None), *vosk.encode(turn, 0)] == [{"text": "hi"}] * 2
    assert [list(vosk.audio_received()) for _ in range(3)] == [[], [], [{"partial": ""}]]


class Asterisk:
    """Sends and reads as res_speech_vosk does: on one thread, and only while the call gives it audio."""

    def __init__(self, url):
        self.socket = socket.create_connection(("127.0.0.1", port_of(url)), timeout=60)
        self.protocol = ClientProtocol(parse_uri(url + "/vosk?language=en"), subprotocols=["ws"])
        self.protocol.send_request(self.protocol.connect())
        self.received, self.pings = deque(), 0
        assert self.next_event().status_code == 101

    def recognise(self, audio):
        """Pass on the call's frames of 20 ms, and then silence, until the first text."""
        data = pcm(np.append(audio, silence(60)), 8_000)
        for end in range(320, len(data), 320):
            if end % 3200 == 0:
                self.protocol.send_binary(data[end - 3200 : end])
                self.flush()
            if self.received or select.select([self.socket], [], [], 0.01)[0]:
                # ast_websocket_read_string answers a ping and reads on, so no more audio is sent until text comes.
                while (frame := self.next_event()).opcode is Opcode.PING:
                    self.pings += 1
                    assert self.pings < 100, "The recognition never returns"
                if text := json.loads(frame.data).get("text"):
                    return text
        return None

    def next_event(self):
        while not self.received:
            self.flush()
            self.protocol.receive_data(self.socket.recv(2**16))
            self.received += self.protocol.events_received()
        return self.received.popleft()

    def flush(self):
        self.socket.sendall(b"".join(self.protocol.data_to_send()))


def test_asterisk_is_not_pinged_in_a_recognition_or_dropped_between_two(monkeypatch):
    monkeypatch.setattr(listen, "PING_INTERVAL_S", 0.05)
    with thread_server() as url:
        asterisk = Asterisk(url)
        with asterisk.socket:
            assert asterisk.recognise(THANKS.audio) == "thank you"
            time.sleep(0.5)  # The dial plan plays a prompt, for longer than a client may leave pings unanswered.
            assert (asterisk.recognise(THANKS.audio), asterisk.pings) == ("thank you", 0)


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
    assert list(vosk.audio_received()) == [{"partial": "hi yes"}]
    assert not list(vosk.encode([Final(second, 1), TurnEnded(1), Final(third, 1)], 0))
    assert [*vosk.audio_received(), *vosk.audio_received()] == [{"text": "hi yes"}, {"partial": "no"}]
