"""`whisper-live bench`."""

import json

import pytest
import soundfile

from tests.servers import free_port, thread_server
from tests.support import sample, silence
from whisper_live.cli import bench
from whisper_live.cli.main import main
from whisper_live.client.bench import Playback, search_counts
from whisper_live.client.lag import View, score, summary

SPEECH = str(sample("sentence").path)
FLAGS = "--api_key", "key", "-l", "en", "--seconds", "2"


@pytest.fixture(scope="module")
def url():
    with thread_server(max_clients=2, threads=1, api_key="key") as url:
        yield url


@pytest.fixture(autouse=True)
def join_at_once(monkeypatch):
    monkeypatch.setattr(bench, "JOINING_S", 0)


@pytest.mark.parametrize("capacity", [0, 1, 3, 37, 200, 1000, 5000])
def test_the_counts_close_in_on_the_capacity(capacity):
    tried = []
    search_counts(4, 1000, lambda count: tried.append(count) or count <= capacity)
    assert len(tried) == len(set(tried)) <= 12
    assert max((count for count in tried if count <= capacity), default=0) >= 0.85 * min(capacity, 1000)
    assert 1 <= min(tried) <= max(tried) <= 1000


def test_each_kind_of_lag_runs_from_the_end_of_a_correct_word():
    reference = [("The", 0, 1), ("old", 1, 2), ("boat", 2, 3), ("the", 4, 5), ("end", 5, 6)]
    views = [
        View(1.5, "", " The cold", ""),
        View(3.5, "", " The old boat", " The old"),
        View(4.25, "", " The old goat, the", " The old"),  # This "the" follows a wrong word, so it does not count.
        View(5.5, " The old boat.", " The", ""),
        View(7, " The old boat.", " The bend", " The"),
    ]
    scored = score(views, reference)
    assert scored.shown_s == [0.5, 1.5, 0.5, 0.5]
    assert scored.commit_s == [2.5, 1.5, 2.5, 2]
    assert (scored.final_s, scored.turn_s) == ([4.5, 3.5, 2.5], [2.5])
    figures = summary([scored, score([], reference)])
    assert [figures[key] for key in ("shown_p50_s", "taken_back", "erased", "never_final")] == [0.5, 0, 0.8, 25]


def test_changed_promises_are_counted_and_unspaced_text_is_scored():
    playback = Playback()
    for at_s, text, committed in (1, "今日は", 2), (1.5, "今日は", 2), (2, "明日は", 2), (3, "今日は晴れ", None):
        playback.record(
            at_s, [{"start": "0", "end": "1", "text": text, "completed": not committed, "committed": committed}]
        )
    scored = score(playback.views, [("今日", 0, 0.5), ("は", 0.5, 1), ("晴れ", 1, 2)])
    assert (len(playback.views), scored.taken_back, scored.shown_s) == (3, 2, [0.5, 0.5, 0, 1, 1])


def test_raises_the_streams_until_the_server_is_full(url, capsys):
    flags = *FLAGS, "--streams", "2", "--max_streams", "3", "--max_lag", "60"
    assert main(["bench", url, SPEECH, *flags]) == 0
    shown = capsys.readouterr()
    _, two, three, _, verdict = shown.out.splitlines()
    assert (two.split()[0], two.split()[-1]) == ("2", "yes")
    assert "failed: the server was full" in three
    assert " holds 2 streams " in verdict
    assert "3 streams" in shown.err


def test_a_lag_beyond_the_limit_is_not_held(url, capsys):
    assert main(["bench", url, SPEECH, *FLAGS, "--max_lag", "0.001", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["streams_held"] == 0
    assert report["rounds"][0]["text_lag_s"][1] > 0.001


def test_faults_are_named(url, tmp_path, capsys):
    soundfile.write(quiet := str(tmp_path / "quiet.wav"), silence(0.5), 16_000)
    for arguments, message in [
        ([url, SPEECH], "needs an API key"),
        ([url, SPEECH, "--api_key", "key", "-l", "xx"], "xx"),
        ([url, quiet, "--api_key", "key", "--seconds", "0.3"], "heard no speech"),
        ([url, str(tmp_path / "absent.wav")], "absent.wav"),
        ([url, SPEECH, "--seconds", "nan"], "--seconds must be a number above 0"),
        ([f"ws://127.0.0.1:{free_port()}", SPEECH], "cannot reach a server"),
    ]:
        assert main(["bench", *arguments]) == 1
        assert message in capsys.readouterr().err.splitlines()[-1]
