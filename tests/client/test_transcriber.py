"""The client against a scripted server: every way in which a connection ends."""

import asyncio
import random
import signal
import ssl
import threading
from functools import partial
from itertools import islice

import numpy as np
import pytest

from tests.client.scripted import READY, count, counted, counting, cut, refuse, say, scripted, segment
from whisper_live.client import (
    AsyncTranscriber,
    EndOfTurn,
    Final,
    Language,
    Notice,
    Options,
    Partial,
    Progress,
    Reconnecting,
    ServerError,
    Transcriber,
)
from whisper_live.client.options import MAX_BUFFERED_SECONDS
from whisper_live.client.resume import ReplayBuffer
from whisper_live.errors import AudioError, OptionError


def finals(events):
    return [(each.segment.text, each.segment.start, each.segment.end) for each in events if isinstance(each, Final)]


def run(url, seconds=5, **settings):
    with Transcriber(url, **settings) as transcriber:
        return list(transcriber.stream([counting(seconds)]))


async def test_an_async_source_in_bytes_cut_mid_sample():
    async def pieces(data=counting(4).tobytes()):  # noqa: B008
        for start in range(0, len(data), 9_999):
            yield data[start : start + 9_999]
            await asyncio.sleep(0)

    with scripted(count) as (url, handshakes):
        async with AsyncTranscriber(url, Options(language="fr", translate=True)) as transcriber:
            events = [event async for event in transcriber.stream(pieces())]
    assert finals(events) == counted(4)
    assert events[-1] == Progress(4)
    assert (handshakes[0]["language"], handshakes[0]["task"], handshakes[0]["model"]) == ("fr", "translate", None)


def test_more_than_the_backlog_may_be_sent_before_any_event_is_read():
    with scripted(count) as (url, _), Transcriber(url) as transcriber:
        transcriber.send(counting(MAX_BUFFERED_SECONDS + 50) / 32768)
        transcriber.end()
        with pytest.raises(AudioError, match="after the end"):
            transcriber.send(b"..")
        assert finals(transcriber) == counted(MAX_BUFFERED_SECONDS + 50)


@pytest.mark.parametrize("seed", range(3))
def test_no_gap_and_no_repeat_whatever_ends_a_connection(seed):
    generator = random.Random(seed)
    endings = [cut, lambda socket: socket.close(1012), lambda socket: refuse("ERROR", "no memory", 1011)(socket, None)]
    scripts = [partial(count, words=generator.randrange(1, 5), then=generator.choice(endings)) for _ in range(6)]
    scripts.insert(generator.randrange(3), refuse("WAIT", 1.0, 1013))
    with scripted(*scripts, count) as (url, handshakes):
        events = run(url, 30)
    assert finals(events) == counted(30)
    assert len(handshakes) == 8
    last = handshakes[-1]
    assert last["context"] == "".join(text for text, _, _ in counted(round(last["time_offset"])))


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_a_retry_time_that_is_no_duration_is_refused(seconds):
    with pytest.raises(OptionError, match="retry_seconds must be 0 or more"):
        Transcriber(retry_seconds=seconds)


def test_each_outage_is_reported_once_and_new_text_restarts_the_retries(monkeypatch):
    monkeypatch.setattr("whisper_live.client.resume.retry_delays", lambda _: iter([0, 0, 0]))
    statuses, full = [503], refuse("WAIT", 1.0, 1013)

    def proxy(socket, _):
        return socket.respond(statuses.pop(), "") if statuses else None

    one_word = partial(count, words=1, then=lambda socket: socket.close(1012))
    with scripted(full, one_word, full, full, count, process_request=proxy) as (url, _):
        events = run(url)
    assert finals(events) == counted(5)
    first, second = (event.reason for event in events if isinstance(event, Reconnecting))
    assert ("HTTP 503" in first, second) == (True, "the server is shutting down")


@pytest.mark.parametrize(
    ("text", "per_turn", "language"),
    [(" oui" * 300, False, "fr"), (" oui", False, None), (" oui" * 300, True, None)],
    ids=range(3),
)
def test_a_resumed_stream_keeps_a_language_that_much_text_has_confirmed(text, per_turn, language):
    def french(socket, _):
        say(socket, **READY)
        socket.recv()
        say(socket, language="fr", language_prob=0.5)
        say(socket, segments=[segment(text, 0, 1, language="fr")], final_until="1.000")
        socket.close(1012)

    with scripted(french, count) as (url, handshakes):
        assert Language("fr", 0.5) in run(url, options=Options(language_per_turn=per_turn))
    assert (handshakes[1]["language"], handshakes[1]["context"]) == (language, text[-1000:])


def test_a_source_may_reuse_its_array_and_wild_floats_are_clipped():
    def source(array=np.zeros(16_000)):  # noqa: B008
        for value in 2.0, np.nan, -np.inf:
            array[:] = value
            yield array

    with scripted(count) as (url, _), Transcriber(url) as transcriber:
        assert [text for text, _, _ in finals(transcriber.stream(source()))] == [" 32767", " 0", " -32768"]


def test_a_server_that_goes_away_after_the_end_marker_is_replaced():
    def hear_all_and_go(socket, _):
        say(socket, **READY)
        assert b"END_OF_AUDIO" in socket
        say(socket, segments=[segment(" 0", 0, 1)], final_until="1.000")
        socket.close(1012)

    with scripted(hear_all_and_go, count) as (url, _):
        events = run(url)
    assert finals(events) == counted(5)
    assert Reconnecting("the server is shutting down") in events


def test_a_silent_connection_is_given_up(monkeypatch):
    monkeypatch.setattr("whisper_live.client.resume._LIVE_TIMEOUT_SECONDS", 1.0)

    def hang(socket, _):
        say(socket, **READY)
        list(socket)

    with scripted(hang, count) as (url, _):
        assert finals(run(url)) == counted(5)


def test_retries_end_and_the_text_so_far_comes_first():
    def fail(socket, _):
        say(socket, **READY)
        refuse("ERROR", "no memory", 1011)(socket, None)

    events = []
    with (
        scripted(partial(count, words=2, then=lambda socket: socket.close(1012)), fail) as (url, handshakes),
        Transcriber(url, retry_seconds=0.5) as transcriber,
        pytest.raises(ServerError, match=r"no memory \(gave up after 0.5 s\)"),
    ):
        any(map(events.append, transcriber.stream([counting(5)])))
    assert finals(events) == counted(2)
    assert len(handshakes) < 8


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (refuse("ERROR", "no such language", 1008), "^no such language$"),
        (lambda socket, _: (say(socket, **READY), say(socket, message="DISCONNECT")), "time limit"),
        (lambda socket, _: socket.send("<html>"), "does not speak"),
        (lambda socket, _: say(socket, message="SERVER_READY"), "needs WhisperLive's client"),
    ],
)
def test_what_a_retry_cannot_mend_is_not_retried(script, message):
    with scripted(script) as (url, handshakes), pytest.raises(ServerError, match=message):
        run(url)
    assert len(handshakes) == 1


def test_a_server_that_would_ignore_redaction_gets_no_audio():
    with (
        scripted(lambda socket, _: say(socket, **READY)) as (url, _),
        pytest.raises(ServerError, match="too old to redact"),
    ):
        run(url, options=Options(redact=["pci"]))


def test_a_broadcast_keeps_its_link_behind_a_proxy_and_across_a_reconnection():
    def share(socket, _):
        say(socket, **READY, watch_url="http://inner:9090/watch/abc", broadcast_key="secret")
        socket.close(1012)

    with scripted(share, count) as (url, handshakes):
        events = run(f"{url}/speech/ws?token=key", options=Options(broadcast=True))
    assert events[0].watch_url == f"{url.replace('ws', 'http')}/speech/watch/abc"
    assert [handshake["broadcast"] for handshake in handshakes] == [True, "secret"]
    assert Notice("this server gives no link to the captions") in events


def test_a_revoked_link_is_never_opened_again():
    def share_and_revoke(socket, _):
        say(socket, **READY, watch_url="http://host/watch/abc", broadcast_key="secret")
        say(socket, status="WARNING", message="revoked", broadcast_revoked=True)
        socket.close(1012)

    with scripted(share_and_revoke, partial(count, words=1), count) as (url, handshakes):
        events = run(url, options=Options(broadcast=True))
    assert [handshake["broadcast"] for handshake in handshakes] == [True, False, False]
    assert [event for event in events if isinstance(event, Notice)] == [Notice("revoked")]


def test_a_wait_names_the_limit_that_is_reached():
    with scripted(lambda socket, _: say(socket, status="WAIT", message=0.5, reason="A key's limit"), count) as (url, _):
        assert run(url)[0] == Reconnecting("the server is full (A key's limit)")


def test_a_wrong_address_fails_at_once_and_shows_no_secret(dead_url):
    with pytest.raises(ServerError, match=f"^cannot reach a server at {dead_url}/...: Connection refused$"):
        run(f"{dead_url}/?token=secret")
    with pytest.raises(OptionError, match="not a server's URL"):
        Transcriber("ftp://localhost")


async def test_a_full_backlog_makes_the_sender_wait():
    answer = threading.Event()
    with scripted(refuse("WAIT", 1.0, 1013), lambda *both: answer.wait() and count(*both)) as (url, _):
        async with AsyncTranscriber(url) as transcriber:
            sending = asyncio.create_task(transcriber.send(counting(MAX_BUFFERED_SECONDS + 20)))
            await asyncio.sleep(0)
            waited = not sending.done()
            answer.set()
            await sending
    assert waited


def test_a_failing_source_still_gives_its_text():
    def source():
        yield counting(3)
        raise AudioError("unplugged")

    events = []
    with scripted(count) as (url, _), Transcriber(url) as transcriber, pytest.raises(AudioError, match="unplugged"):
        any(map(events.append, transcriber.stream(source())))
    assert finals(events) == counted(3)


def test_a_program_may_read_on_after_ctrl_c():
    with scripted(count) as (url, _), Transcriber(url) as transcriber:
        events = iter(transcriber)
        next(events)
        transcriber.send(counting(1))  # of which nothing is heard until the end
        earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)  # SIGINT is ignored in background jobs
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
            next(events)
        signal.signal(signal.SIGUSR1, earlier)
        transcriber.end()
        assert finals(transcriber) == counted(1)


def test_closing_ends_another_threads_iteration():
    with scripted(count) as (url, _), Transcriber(url) as transcriber:
        reader = threading.Thread(target=list, args=[transcriber])
        reader.start()
    reader.join(30)
    assert not reader.is_alive()


def test_a_slow_reader_gets_only_the_newest_partial():
    def chatter(socket, _):
        say(socket, **READY)
        socket.recv()
        for index in range(50):
            say(socket, segments=[segment(f" {index}", 0, 1, False)], final_until="0.000")
        say(socket, status="WARNING", message="last")
        socket.close(1008)

    with scripted(chatter) as (url, _), Transcriber(url) as transcriber:
        with pytest.raises(ServerError):
            transcriber.send(counting(MAX_BUFFERED_SECONDS + 20))  # waits until the stream is over
        _, guess, notice = islice(transcriber, 3)
    assert isinstance(guess, Partial)
    assert (guess.segment.text, notice) == (" 49", Notice("last"))


def test_a_partial_is_withdrawn_and_audio_is_never_released_unsent():
    buffer = ReplayBuffer(Options())
    buffer.add(counting(3).tobytes())
    buffer.next_frame()
    [guess] = buffer.read({"segments": [segment(" uh", 0, 1, False, settled=2, committed=1)], "final_until": "0.000"})
    assert (guess.segment.text, guess.settled, guess.committed) == (" uh", 2, 1)
    turn, withdrawn, progress = buffer.read({"final_until": "9.000", "end_of_turn": True})
    assert (turn, withdrawn.segment.text, progress, buffer.seconds) == (EndOfTurn(), "", Progress(1), 2)


def test_separate_channels_resume_with_no_repeat_and_keep_a_partial_each():
    def read(*segments, final_until=0):
        events = buffer.read({"segments": segments, "final_until": final_until})
        return [(type(each), each.segment.channel, each.segment.text) for each in events if hasattr(each, "segment")]

    buffer = ReplayBuffer(Options(channels=2, separate_channels=True))
    buffer.add(counting(10).repeat(2).tobytes())
    while buffer.next_frame():
        pass
    one, uh = segment(" one", 1, 3, channel=0), segment(" uh", 2, 3, False, channel=1)
    assert read(one, segment(" tw", 3, 4, False, channel=0), uh, final_until=1) == [
        (Final, 0, " one"),
        (Partial, 0, " tw"),
        (Partial, 1, " uh"),
    ]
    handshake = buffer.rewind()
    assert (handshake["time_offset"], handshake["channel_offsets"], buffer.seconds) == (1, [3, 0], 9)
    assert read(uh) == []
    assert read(segment("", 2, 3, channel=1)) == [(Partial, 1, "")]
    assert read(segment(" two", 2.9, 4, channel=0)) == [(Final, 0, " two")]


@pytest.mark.parametrize("audio", [np.zeros((9, 2)), np.zeros(9, np.int32), [0.0]])
def test_audio_of_the_wrong_kind_is_named(audio):
    with scripted(count) as (url, _), Transcriber(url) as transcriber, pytest.raises(AudioError, match="mono array"):
        transcriber.send(audio)


def test_tls_a_path_prefix_and_a_key(tls, tmp_path):
    trusting = ssl.create_default_context(cafile=tmp_path / "cert")

    def guard(socket, request):
        return None if request.headers.get("Authorization") == "Bearer right" else socket.respond(401, "")

    with scripted(count, ssl=tls, process_request=guard) as (url, handshakes):
        url = url.replace("ws:", "https:") + "/speech/ws"
        assert finals(run(url, api_key="right", ssl=trusting)) == counted(5)
        assert handshakes[0]["request"].path == "/speech/ws"
        with pytest.raises(ServerError, match="refused the API key"):
            run(url, api_key="wrong", ssl=trusting)
        with pytest.raises(ServerError, match="not trusted"):
            run(url, api_key="right")


@pytest.mark.parametrize(
    ("name", "value"),
    [("translate", "no"), ("loopback", 3), ("hotwords", 3), ("translate_to", 3), ("replace", ["x"]), ("extra", "no")],
)
def test_an_option_of_the_wrong_type_is_refused_by_name(name, value):
    with pytest.raises(OptionError, match=f"^{name} must be"):
        Options(**{name: value})


def test_none_means_an_options_default():
    assert Options(languages=None, live=None, replace=None, translate=0) == Options()
