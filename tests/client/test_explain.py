"""`transcribe --explain`, with whisper-tiny and Chromium."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
import soundfile
from playwright.sync_api import sync_playwright

from tests.support import sample, silence
from whisper_live.audio.activity import Activity
from whisper_live.cli.main import main
from whisper_live.client import Segment, Word
from whisper_live.client.explain.meanings import MEANINGS
from whisper_live.client.explain.page import Explanation
from whisper_live.recognition.requests import Hypothesis
from whisper_live.recognition.rules import Rule
from whisper_live.recognition.trace import Reading, Trace, Window

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def call(tmp_path, monkeypatch):
    """The second channel says "at seven", and the first then tells a story."""
    monkeypatch.chdir(tmp_path)
    train, story = sample("sentence").audio, sample("story").audio
    sides = np.hstack([0 * train, silence(1), story]), np.hstack([train, silence(1), 0 * story])
    soundfile.write("call.wav", np.transpose(sides), 16000)
    return ["transcribe", "call.wav", "-m", "tiny", "-l", "en", "--explain", "call.html"]


def sound_of(page):
    return soundfile.read(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1])))[0]


def test_the_page_has_each_channels_passes_and_the_sound(call, tmp_path):
    assert main([*call, "--separate_channels"]) == 0
    page = (tmp_path / "call.html").read_text()
    first, second = page.split("<h3>")[1:]
    assert re.search("The model read: <q><bdi>The little boat", first)
    assert re.search(r"The model read: <q><bdi>[^<]* leaves the station at", second)
    assert re.search(r"> station<sub>\d+</sub>", second)
    assert len(sound_of(page)) == pytest.approx(soundfile.info("call.wav").frames, abs=2000)


def test_every_rule_has_a_meaning():
    assert MEANINGS.keys() == set(Rule)


def test_a_redacted_page_has_no_trace_of_the_number(call, tmp_path):
    assert main([*call, "--redact", "aggressive_numbers"]) == 0
    page, end = (tmp_path / "call.html").read_text(), np.flatnonzero(np.abs(sample("sentence").audio) > 0.01)[-1]
    assert "[REDACTED]" in page
    assert "The model read: <i>withheld</i>" in page
    assert not re.search(r"seven|[> ]7[.,]?(<sub|</bdi|</title)", re.sub(r'base64,[^"]+', "", page))
    assert np.abs(sound_of(page)[end - 5000 : end]).max() < 0.001 < np.abs(sound_of(page)[:16000]).max()
    outline = re.search(r'class="sound" points="([^"]+)', page)[1]
    heights = {int(y) for x, y in re.findall(r"(\d+),(\d+)", outline) if end - 5000 < int(x) * 400 < end}
    assert heights == {30}


@pytest.mark.parametrize(
    ("flags", "fault"),
    [("--url ws://127.0.0.1:1", "without --url"), ("--explain call.txt", ".html"), ("--output_dir out", "one source")],
)
def test_what_cannot_be_explained_is_refused(call, flags, fault, capsys):
    assert main([*call, *flags.split()]) == 1
    assert fault in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
def test_in_a_browser_text_stays_text_and_a_word_plays(tmp_path):
    audio, activity = sample("story").audio, Activity()
    list(activity.hear([audio]))
    window = Window((range(len(audio)),), [Reading(MARKUP), Rule.HALLUCINATION], Hypothesis(""))
    final = Segment(MARKUP, 5, 6, (Word(MARKUP, 5, 6, 0.2),), speaker=MARKUP)
    origin = {"title": f"</title>{MARKUP}", "model": MARKUP, "version": "1", "options": {"prompt": MARKUP}}
    explanation = Explanation(origin, [final], [Trace([window])], activity, [MARKUP])
    (tmp_path / "page.html").write_bytes(explanation.page([audio[None]]).encode())
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        text = page.inner_text("main")
        assert (page.locator("img").count(), text.count(MARKUP)) == (0, 7)
        assert "Speech with no words: 0:00" in text
        assert "hallucination Dropped unlikely text" in text
        page.click("span.doubtful")
        assert page.evaluate("document.querySelector('audio').currentTime") >= 5
