"""What users stored with 0.2.0 opens: a file of keys, a folder's journal, a speaker state and the page's transcript.

0.1.0 stored none of these.
"""

import asyncio
import re
import shutil
import sys
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from tests.enrich.conftest import speaker_model  # noqa: F401
from tests.harness import process_server
from tests.page.browser import chromium
from tests.page.user import button, downloaded, drop, transcript
from tests.servers import PATIENT_LAG_S, free_port, http_url, talk, thread_server
from tests.support import sample, silence, wer
from whisper_live.cli.main import main

SPEECH = sample("sentence")
SECOND_VOICE = soundfile.read(Path(__file__).parents[1] / "enrich/second_voice.flac", dtype="float32")[0]


@pytest.fixture(scope="module")
def release(releases):
    return releases["0.2.0"]


def released_server(release, *flags):
    common = "--model", "tiny", "--threads", 1, "--max_lag", PATIENT_LAG_S
    command = sys.executable, release.folder / "run_server.py", *common, *flags
    return process_server(command=list(map(str, command)), env=release.environment)


def test_the_manuals_file_of_keys(release, tmp_path):
    (content,) = (block for block in release.code_blocks("toml") if "max_streams" in block and "version" in block)
    (tmp_path / "keys.toml").write_text(content)
    with thread_server(keys_file=tmp_path / "keys.toml") as url:
        for key, status in ("a-long-random-string", 200), ("another-long-random-string", 200), ("ada", 401):
            assert httpx.get(http_url(url, f"/metrics?token={key}")).status_code == status


def test_an_output_folder(release, server_url, tmp_path):
    (recordings := tmp_path / "recordings").mkdir()
    for name in "monday", "tuesday":
        shutil.copy(SPEECH.path, recordings / f"{name}.flac")
    folder = tmp_path / "text"
    command = "transcribe", str(recordings), f"--output_dir={folder}", "--format=txt", "--format=srt", "--language=en"
    release.run("-m", "whisper_live", *command, "--url", server_url)
    (folder / "monday.txt").write_text("A correction.\n")
    before = {path.name: (path.read_text(), path.stat().st_mtime_ns) for path in folder.glob("[!.]*")}
    shutil.copy(sample("thanks").path, recordings / "wednesday.flac")

    assert main([*command, "--url", server_url]) == 0
    after = {path.name: (path.read_text(), path.stat().st_mtime_ns) for path in folder.glob("[!.]*")}
    assert after.keys() - before.keys() == {"wednesday.txt", "wednesday.srt"}
    assert before.items() <= after.items()


def test_a_speaker_state(release, speaker_model):  # noqa: F811
    options = {"speakers": True, "progress": True, "live": False}
    with released_server(release, "--port", 0, "--speaker_model", speaker_model) as server:
        first = asyncio.run(talk(server.url, np.concatenate([SPEECH.audio, silence(1), SECOND_VOICE]), **options))
    assert [final["speaker"] for final in first.finals] == ["SPEAKER_00", "SPEAKER_01"]
    *_, state = (message["speaker_state"] for message in first.messages if "speaker_state" in message)
    with thread_server(speaker_model=speaker_model) as url:
        resumed = asyncio.run(talk(url, SECOND_VOICE, speaker_state=state, **options))
    assert ([final["speaker"] for final in resumed.finals], resumed.statuses("WARNING")) == (["SPEAKER_01"], [])


def test_the_transcript_that_the_page_kept(release):
    port = free_port()
    with chromium(SPEECH.path) as browser, closing(browser.new_context()) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        with released_server(release, "--port", port):
            page.goto(f"http://127.0.0.1:{port}")
            drop(page, {"story.flac": sample("story").path.read_bytes()})
            page.wait_for_selector("body[data-state=idle] #lines p")
            button(page, "Correct").click()
            page.locator("#lines p").first.press("End")
            page.keyboard.type(" Corrected.\n")
            words, subtitles = transcript(page).split(), downloaded(page, "SRT")
        assert wer(sample("story").text, " ".join(words)) < 0.25
        assert "Corrected." in subtitles
        with thread_server(port=port):
            page.reload()
            expect(page.locator("#name")).to_have_text("story.flac", timeout=60_000)
            assert transcript(page).split() == words
            # Each release has its own rules for where lines break and for how long a cue stays.
            assert re.sub("-->.*", "", downloaded(page, "SRT")).split() == re.sub("-->.*", "", subtitles).split()
