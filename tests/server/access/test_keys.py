"""Named API keys. Reloading them on SIGHUP in a server of several processes is in test_workers.py."""

import asyncio
import json
import re

import httpx
import pytest
import websockets

from tests.cli.test_serve import settings
from tests.servers import Talk, free_port, hello, http_url, metric, talk, thread_server, until
from tests.support import sample
from whisper_live.errors import OptionError
from whisper_live.server.service.service import Service
from whisper_live.server.settings import Key, ServerSettings
from whisper_live.session.options import SessionOptions

TEAM = """# Our keys
[keys.ada]
key = "secret-a"
max_streams = 1

[keys."zoë"]
key = "secret-z"
sees_all_keys = true
"""


@pytest.fixture
def team(tmp_path):
    (file := tmp_path / "keys.toml").write_text(TEAM, "utf-8")
    return file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_key_files_are_read_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "team").write_text(TEAM, encoding, newline="\r\n")
    (tmp_path / "one").write_text("the key\n", encoding, newline="\r\n")
    keys = settings(f"--keys_file {tmp_path}/team --api_key_file {tmp_path}/one").keys
    assert keys == (Key("default", "the key"), Key("ada", "secret-a"), Key("zoë", "secret-z"))
    assert [key.max_streams for key in keys] == [None, 1, None]


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ('"s3cret"', "s3cret"),
        ("'s3 cr#t'", "s3 cr#t"),
        ("WHISPER_LIVE_API_KEY=s3cret", "s3cret"),
        ('# Ours\r\nexport WHISPER_LIVE_API_KEY="czNjcmV0cw==" # since May\r\n', "czNjcmV0cw=="),
        ("api_key = 's3cret'", "s3cret"),
        ("ABCDEF==", "ABCDEF=="),
        ("ABCDEFG=", "ABCDEFG="),
        ("#x7=Lq'9", "#x7=Lq'9"),
        ("x7=Lq9", "x7=Lq9"),
    ],
)
def test_quotes_and_a_variables_name_are_no_part_of_a_key(team, content, key):
    team.write_text(content)
    assert settings(f"--api_key_file {team}").keys == (Key("default", key),)


@pytest.mark.parametrize("content", ['""', "WHISPER_LIVE_API_KEY=", "API_KEY=''", "API_KEY=hush\nPORT=1"])
def test_a_key_file_without_exactly_one_key_is_refused(team, content):
    team.write_text(content)
    with pytest.raises(OptionError, match="one line of ASCII text, and not empty"):
        settings(f"--api_key_file {team}")


def test_a_repeated_flag_gives_several_keys_and_replaces_the_variable(monkeypatch):
    monkeypatch.setenv("WHISPER_LIVE_API_KEY", "old")
    given = settings("--api_key one --translation_api_key other --api_key t,wo")
    assert given.keys == (Key("default", "one"), Key("default-2", "t,wo"))
    assert "one" not in repr(given).replace("None", "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("hush-hush", "line 1|end of document"),
        ('hush = "ada"', "unknown field"),
        ('[keys.ada]\nkey = "hush"\nmax_streams = 0', r"in \[keys.ada\].*max_streams"),
        ('[keys.ada]\nkey = "hush"\n[keys.bob]\nkey = "hush"', "same secret: ada, bob"),
        ('[keys.ada]\nkey = " "', "not empty.*ada"),
        ('[keys."a\\nb"]\nkey = "hush"', "a name is"),
        ("version = 2", "version"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause_and_without_its_keys(team, content, cause):
    team.write_text(content)
    with pytest.raises(OptionError, match=cause) as refusal:
        settings(f"--keys_file {team}")
    assert "hush" not in str(refusal.value)


async def test_each_key_has_its_own_limit_and_its_own_count_of_audio(backend, team):
    audio = sample("thanks").audio
    with thread_server(keys_file=team) as url:
        async with websockets.connect(f"{url}?token=secret-a") as first:
            await first.send(hello())
            assert json.loads(await first.recv())["message"] == "SERVER_READY"
            assert "key's limit of 1 streams" in (await talk(f"{url}?token=secret-a", audio)).close_reason
            assert (await talk(f"{url}?token=secret-z", audio)).text == " word"
            await first.send(b"END_OF_AUDIO")
            await Talk().hear(first)
        seconds = [metric(url, "key_audio_seconds_total", "secret-z", key=name) for name in ("ada", "zoë")]
    assert seconds == [0, pytest.approx(len(audio) / 16000)]


async def test_the_metrics_name_no_other_key_than_the_readers(backend, team):
    port = free_port()
    with thread_server(keys_file=team, metrics_port=port, open_metrics_port=True) as url:
        for secret in "secret-a", "secret-z":
            await talk(f"{url}?token={secret}", sample("thanks").audio)
        addresses = (
            http_url(url, "/metrics?token=secret-a"),
            http_url(url, "/metrics?token=secret-z"),
            f"http://127.0.0.1:{port}/metrics",
        )
        pages = [httpx.get(address).text for address in addresses]
        assert httpx.get(http_url(url, "/metrics")).status_code == 401
    assert [set(re.findall('key="(.*?)"', page)) for page in pages] == [{"ada"}, {"ada", "zoë"}, set()]
    assert all("whisperlive_connections_total 2" in page for page in pages)


@pytest.mark.parametrize("limit", ["max_streams", "max_clients"])
async def test_a_dead_connection_gives_way_to_a_client_that_waits_and_an_idle_one_does_not(
    backend, team, monkeypatch, limit
):
    monkeypatch.setattr("whisper_live.server.hosting.listen.PING_INTERVAL_S", 600)
    for name in "KEY_CHECK_S", "SERVER_CHECK_S":
        monkeypatch.setattr(f"whisper_live.server.hosting.listen.{name}", 1)
    with thread_server(keys_file=team, max_clients=1 if limit == "max_clients" else None) as url:
        async with websockets.connect(with_key := f"{url}?token=secret-a", ping_interval=None) as first:
            await first.send(hello())
            await first.recv()
            assert "limit of 1" in (await talk(with_key, b"")).messages[0]["reason"]
            await asyncio.sleep(1.5)
            first.transport.pause_reading()
            assert (await talk(with_key, b"")).close_code == 1013
            await asyncio.to_thread(until, lambda: metric(url, "connections_active", "secret-a") == 0)
            assert (await talk(with_key, sample("thanks").audio)).text == " word"
            first.transport.abort()


async def test_a_file_without_keys_admits_nobody(backend, team):
    team.write_text("")
    with thread_server(keys_file=team) as url, pytest.raises(websockets.InvalidStatus, match="401"):
        await websockets.connect(f"{url}?token=")


async def test_a_key_that_changes_or_is_over_its_limit_opens_no_further_stream(backend, team):
    service = Service(ServerSettings(model="tiny", keys_file=team))
    await service.start()
    ada, zoe = service.admissions.keys
    async with (
        service.admissions.admit(key=ada) as limited,
        limited.open_stream(SessionOptions()),
        service.admissions.admit(key=zoe) as open_,
    ):
        with pytest.raises(Exception, match="limit of 1 streams"):
            await limited.open_stream(SessionOptions()).__aenter__()
        service.admissions.set_keys((ada, Key(zoe.name, "a new secret")))
        for entering in (open_.open_stream(SessionOptions()), service.admissions.admit(key=zoe)):
            with pytest.raises(OptionError, match="removed"):
                await entering.__aenter__()
    await service.close()
