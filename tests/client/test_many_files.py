"""`transcribe --output_dir`. The scripted server reads a recording as the numbers that its samples hold."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import soundfile

from tests.client.scripted import count, counting, refuse, say, scripted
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
    assert outputs("*.bak") == {"corrected.txt.bak": "Hi", "cut.txt.bak": "50", "replaced.txt.bak": "5004"}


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


def test_a_reused_name_and_a_correction_of_the_same_length_lose_no_text(transcribe):
    record("REC001.wav", 5001)
    assert transcribe("REC001.wav", "--format", "txt,srt") == (0, 1)
    record("REC001.wav", 5002)
    assert transcribe("REC001.wav") == (0, 1)
    Path("out/REC001.txt").write_text("Anna\n")
    assert transcribe("REC001.wav", "-l", "en") == (0, 1)
    assert outputs("*.txt*") == {"REC001.txt": "5002", "REC001.txt.bak": "5001", "REC001.txt.1.bak": "Anna"}
    assert outputs("*.srt*").keys() == {"REC001.srt.bak"}


def mute_a_passage(path):
    status = Path(path).stat()
    with Path(path).open("r+b") as file:
        file.seek(44 + 5 * 32_000)
        file.write(bytes(32_000))
    return status


def test_a_muted_passage_is_noticed_even_if_the_files_time_is_kept(transcribe):
    record("a.wav", 5000, seconds=20)
    assert transcribe("a.wav") == (0, 1)
    status = mute_a_passage("a.wav")
    os.utime("a.wav", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert transcribe("a.wav") == (0, 1)
    assert "5004\n0\n5006" in outputs()["a.txt"]


def test_a_journal_of_version_1_is_read(transcribe):
    Path("out").mkdir()
    for name in "same", "muted":
        record(f"in/{name}.wav", 5000, seconds=20)
        os.utime(f"in/{name}.wav", (1, 1))
        Path(f"out/{name}.txt").write_text("Edited\n")
        entry = {"name": name, "source": str(Path(f"in/{name}.wav").absolute()), "sizes": {"txt": 7}, "version": 1}
        entry |= {"fingerprint": "4691ad491a5005936f12ddb876839a39", "options": "44136fa355b3678a"}
        with Path("out/.whisper-live.jsonl").open("a") as journal:
            journal.write("\n" + json.dumps(entry))
    os.utime("out/muted.txt", (2, 2))
    mute_a_passage("in/muted.wav")
    assert [transcribe("in"), transcribe("in")] == [(0, 1), (0, 0)]
    assert (outputs()["same.txt"], outputs("*.bak")) == ("Edited", {"muted.txt.bak": "Edited"})


def test_a_rerun_with_redaction_redoes_the_other_formats_and_names_what_is_left(transcribe, capsys):
    record("a.wav", 5001)
    assert transcribe("a.wav", "--format", "json", "--translate_to", "de") == (0, 1)
    assert transcribe("a.wav") == (0, 1)
    assert "other flags: out/a.de.json, out/a.json" in capsys.readouterr().err
    for sent in 1, 0:
        assert transcribe("a.wav", "--redact", "pci") == (0, sent)
        assert "not redacted: out/a.de.json\n" in capsys.readouterr().err
    assert json.loads(Path("out/a.json").read_text())["options"]["redact"] == ["pci"]


@pytest.mark.parametrize(("flags", "fault"), [("-m small", "none stood in for small"), ("--speakers", "be labelled")])
def test_a_result_other_than_the_one_asked_for_is_saved_but_not_done(flags, fault, capsys):
    def no_speakers(socket, handshake):
        say(socket, status="WARNING", message="Speakers are not labelled: no model")
        count(socket, handshake)

    with scripted(no_speakers if flags == "--speakers" else count) as (url, handshakes):
        assert [run_three_files(url, "--jobs", "1", *flags.split()) for _ in range(2)] == [1, 1]
    assert (len(handshakes), len(outputs()), outputs("*.bak")) == (6, 3, {})
    assert fault in capsys.readouterr().err


def test_two_commands_at_once_take_different_names():
    record("a/talk.wav", 5001)
    record("b/talk.wav", 5002)
    both_named = threading.Barrier(2, timeout=60)
    with scripted(lambda *both: (both_named.wait(), count(*both))) as (url, _), ThreadPoolExecutor() as threads:
        runs = threads.map(main, (["transcribe", folder, "--output_dir", "out", "--url", url] for folder in "ab"))
        assert list(runs) == [0, 0]
    assert (sorted(outputs().values()), outputs("*.bak")) == (["5001", "5002"], {})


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
    Path("newer/.whisper-live.jsonl").write_text('{"version": 3}')
    assert main(["transcribe", *words.split(), "--url", dead_url]) == 1
    assert cause in capsys.readouterr().err
