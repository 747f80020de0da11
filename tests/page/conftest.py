from contextlib import closing

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from tests.page.browser import launch
from tests.support import sample, silence

WAIT_MS = 60_000
KEEP_MICROPHONES = """
window.microphones = [];
const open = navigator.mediaDevices?.getUserMedia.bind(navigator.mediaDevices);
if (open) navigator.mediaDevices.getUserMedia = async (request) => {
    const media = await open(request);
    microphones.push(media.getAudioTracks()[0]);
    return media;
};
"""


@pytest.fixture(scope="session")
def microphone_wav(tmp_path_factory):
    path = tmp_path_factory.mktemp("microphone") / "speech.wav"
    soundfile.write(path, np.concatenate([silence(0.5), sample("story").audio]), 16_000)
    return path


# Playwright keeps an event loop running in this thread, which would break other modules' async tests.
@pytest.fixture(scope="module")
def playwright():
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright, microphone_wav):
    with launch(playwright, microphone_wav) as browser:
        yield browser


@pytest.fixture(scope="module")
def full_browser(playwright, microphone_wav):
    """A test that uses this fixture gets its `page` from it."""
    with launch(playwright, microphone_wav, full=True) as browser:
        yield browser


@pytest.fixture
def page(request):
    """A fresh tab. A script's error, or anything that the content policy had to stop, fails the test."""
    browser = request.getfixturevalue("full_browser" if "full_browser" in request.fixturenames else "browser")
    permissions = ["microphone", "clipboard-read", "clipboard-write"]
    # Drawing is done in software, so a small window with no animation is much quicker.
    display = {"viewport": {"width": 900, "height": 560}, "reduced_motion": "reduce"}
    with closing(browser.new_context(**display, ignore_https_errors=True, permissions=permissions)) as context:
        faults = []
        context.set_default_timeout(WAIT_MS)
        context.add_init_script(KEEP_MICROPHONES)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield context.new_page()
        assert not faults
