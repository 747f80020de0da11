"""`transcribe --output_dir`. The scripted server reads a recording as the numbers that its samples hold."""

import shutil
import threading
from functools import partial
from pathlib import Path

import pytest
import soundfile

from tests.client.scripted import count, counting, refuse, scripted
from whisper_live.cli.main import main


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def server():
    with scripted(count) as (url, handshakes):
        yield url, handshakes


@pytest.fixture
def transcribe(server):
    """Runs the command, and returns its exit status and how many files it sent."""

    def run(*words):
        url, handshakes = server
        before = len(handshakes)
        return main(["transcribe", *words, "--output_dir", "out", "--url", url]), len(handshakes) - before

    return run


def record(path, number, seconds=1):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, counting(seconds) + number, 16_000)


def outputs(pattern="*.txt"):
    return {path.relative_to("out").as_posix(): path.read_text().strip() for path in Path("out").rglob(pattern)}


def test_the_tree_is_mirrored_and_a_bad_file_stops_nothing(transcribe, capsys):
    record("in/a.wav", 5001)
    record("in/2024/会議.v2.FLAC", 5002)
    record("in/.hidden/c.wav", 5003)
    Path("in/bad.mp3").write_text("This is not audio.")
    Path("in/cover.jpg").touch()
    Path("in/2024/loop").symlink_to("..")
    assert transcribe("in", "in/a.wav", "missing.wav", "--format", "txt", "--format", "srt") == (1, 2)
    assert outputs() == {"a.txt": "5001", "2024/会議.v2.txt": "5002"}
    assert outputs("*.srt").keys() == {"a.srt", "2024/会議.v2.srt"}
    errors = capsys.readouterr().err
    assert all(part in errors for part in ("Failed: in/bad.mp3", "missing.wav", "1 .jpg", "/3] in/a.wav"))
    assert errors.endswith("2 transcribed, 0 already done, 2 failed.\n")


def test_a_second_run_does_only_what_is_missing_or_stale(transcribe):
    for number, name in enumerate(["corrected", "cut", "deleted", "replaced"], 5001):
        record(f"in/{name}.wav", number)
    assert transcribe("in") == (0, 4)
    shutil.move("in", "moved")
    assert transcribe("moved") == (0, 0)
    shutil.move("moved", "in")
    Path("out/corrected.txt").write_text("Hi\n")
    Path("out/cut.txt").write_text("50")
    Path("out/deleted.txt").unlink()
    record("in/replaced.wav", 6000)
    with Path("out/.whisper-live.jsonl").open("a") as journal:
        journal.write('\n{"name": "cut off by a cra')
    assert transcribe("in") == (0, 3)
    assert outputs() == {"corrected.txt": "Hi", "cut.txt": "5002", "deleted.txt": "5003", "replaced.txt": "6000"}
    assert transcribe("in") == (0, 0)
    assert transcribe("in", "--format", "txt", "--format", "vtt") == (0, 4)
    assert (outputs()["corrected.txt"], len(outputs("*.vtt"))) == ("Hi", 4)
    assert transcribe("in", "--translate") == (0, 4)
    assert outputs("*.bak") == {"corrected.txt.bak": "Hi", "cut.txt.bak": "50"}


def test_a_file_from_an_unfinished_run_is_neither_taken_for_done_nor_lost(transcribe):
    record("talk.wav", 5001, seconds=2)
    Path("out").mkdir()
    Path("out/talk.txt").write_text("5001\n")
    assert transcribe("talk.wav") == (0, 1)
    assert outputs("talk*") == {"talk.txt": "5001\n5002", "talk.txt.bak": "5001"}


def test_two_recordings_never_share_an_output_even_across_runs(transcribe):
    names = "a/talk.wav", "a/talk.flac", "a/Call.wav", "a/call.flac", "a/one.wav", "b/one.wav", "c/one.wav"
    for number, name in enumerate(names, 5001):
        record(name, number)
    for _ in range(2):
        assert [transcribe(folder)[0] for folder in "abc"] == [0, 0, 0]
        assert outputs() == {
            "talk.wav.txt": "5001",
            "talk.flac.txt": "5002",
            "Call.wav.txt": "5003",
            "call.flac.txt": "5004",
            "one.txt": "5005",
            "one.wav.txt": "5006",
            "one.wav.2.txt": "5007",
        }


def run_three_files(url, *flags):
    for number in range(5001, 5004):
        record(f"in/{number}.wav", number, seconds=3)
    return main(["transcribe", "in", "--output_dir", "out", "--url", url, *flags])


def test_files_are_sent_at_the_same_time():
    all_connected = threading.Barrier(3, timeout=60)
    with scripted(lambda *both: (all_connected.wait(), count(*both))) as (url, _):
        assert run_three_files(url, "--retry_seconds", "0") == 0


def test_a_server_with_room_for_one_file_gets_them_in_turn():
    place = threading.Lock()

    def one_at_a_time(socket, handshake):
        if not place.acquire(blocking=False):
            return refuse("WAIT", 1.0, 1013)(socket, handshake)
        threading.Event().wait(0.5)  # This is longer than the other files would retry for.
        return count(socket, handshake, words=3, then=lambda socket: (place.release(), socket.close()))

    with scripted(one_at_a_time) as (url, _):
        assert run_three_files(url, "--retry_seconds", "0.2") == 0
    assert len(outputs()) == 3


def test_a_file_that_fails_midway_leaves_no_output():
    fail = partial(count, words=1, then=lambda socket: refuse("ERROR", "bad audio", 1008)(socket, None))
    with scripted(fail, count) as (url, _):
        assert run_three_files(url, "--jobs", "1") == 1
    assert outputs().keys() == {"5002.txt", "5003.txt"}


def test_a_missing_server_is_reported_once(dead_url, capsys):
    assert run_three_files(dead_url) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "cannot reach" in line


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a.wav a.wav", "need --output_dir"),
        (".", "need --output_dir"),
        ("a.wav --format srt", "go with --output_dir"),
        ("a.wav --output_dir out -o a.srt", "for one source"),
        ("--output_dir out", "takes files and folders"),
        ("a.wav --output_dir a.wav/out", "cannot write to"),
        ("newer --output_dir out", "no audio or video files"),
        ("a.wav --output_dir newer", "newer version"),
    ],
)
def test_a_mistake_is_named_before_any_work(dead_url, words, cause, capsys):
    record("a.wav", 5001)
    Path("newer").mkdir()
    Path("newer/.whisper-live.jsonl").write_text('{"version": 2}')
    assert main(["transcribe", *words.split(), "--url", dead_url]) == 1
    assert cause in capsys.readouterr().err
