"""The page, in Chromium, with a speech file as the microphone."""

import base64
import json
import random
import re
from contextlib import closing

import httpx
import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from tests.browser import INSECURE_HOST, Proxy, chromium
from tests.protocols.adapters import SENTENCE, THANKS, port_of, says
from tests.servers import http_url, thread_server
from tests.support import sample, silence, words
from whisper_live.client import Segment, Word, render

STORY = sample("story")
MARKUP = ' <img src=x onerror="document.title=1"> & --> {\\an8} 😀 stays'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    path = tmp_path_factory.mktemp("microphone") / "speech.wav"
    soundfile.write(path, np.concatenate([silence(0.5), STORY.audio]), 16_000)
    with chromium(path) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test for a script's error, or for anything that the content policy had to stop."""
    permissions = ["microphone", "clipboard-read", "clipboard-write"]
    with closing(browser.new_context(permissions=permissions, ignore_https_errors=True)) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        assert not faults


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def transcript(page):
    return " ".join(page.locator("#lines p").all_text_contents())


def downloaded(page, form):
    with page.expect_download() as download:
        button(page, f"Download {form}").click()
    return download.value.path().read_text()


def stop(page):
    button(page, "Stop").click()
    expect(page.get_by_role("status")).to_have_text("Ready")


def drop(page, content):
    script = """content => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], "talk.flac"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, base64.b64encode(content).decode())


def test_the_microphone_behind_a_proxy_loses_no_word_in_an_outage(page, server_url, tmp_path):
    with Proxy(port_of(server_url), tmp_path) as proxy:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(proxy.url, wait_until="commit")
        page.wait_for_url(proxy.url + "/")
        button(page, "Start microphone").press("Enter")
        expect(page.get_by_role("meter")).not_to_have_attribute("aria-valuenow", "0")
        expect(page.get_by_role("log")).to_contain_text("river")
        proxy.cut()
        expect(page.get_by_role("status")).to_have_text("Reconnecting")
        clock = page.get_by_role("timer")
        for _ in range(2):
            expect(clock).not_to_have_text(clock.text_content())
        proxy.down = False
        expect(page.get_by_role("log")).to_contain_text("come from")
        expect(page.locator("#lag")).to_have_text(re.compile(r"\d+\.\d+ s"))
        stop(page)

    assert says(transcript(page), STORY.text)
    assert len(words(transcript(page))) == pytest.approx(len(words(STORY.text)), abs=1)
    expect(page.locator("#heard")).to_have_text("English")
    assert all(url.startswith(proxy.url.removesuffix("/speech")) for url in requests)
    times = re.findall(r"00:00:(\d\d),(\d{3})", downloaded(page, "SRT"))
    assert len(times) >= 4
    assert times == sorted(times)
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == downloaded(page, "TXT")


def test_a_shared_tab(page, server_url):
    radio = page.context.new_page()
    source = base64.b64encode(THANKS.path.read_bytes()).decode()
    radio.set_content(f"<title>Radio</title><audio controls src='data:audio/flac;base64,{source}'></audio>")
    page.goto(http_url(server_url))
    page.bring_to_front()
    page.get_by_role("combobox").select_option("English")
    button(page, "Share a tab").click()
    expect(page.get_by_role("status")).to_have_text("Listening")
    radio.evaluate("document.querySelector('audio').play()")
    expect(page.get_by_role("log")).to_contain_text("thank", ignore_case=True)
    radio.close()
    expect(page.get_by_role("status")).to_have_text("Ready")


def test_files_on_an_insecure_origin_and_a_phone(page, server_url):
    page.set_viewport_size({"width": 340, "height": 640})
    page.goto(http_url(server_url).replace("127.0.0.1", INSECURE_HOST))
    button(page, "Dismiss").click()
    button(page, "Start microphone").click()
    expect(page.get_by_role("alert")).to_contain_text("HTTPS")
    drop(page, b"no audio in here")
    expect(page.get_by_role("alert")).to_contain_text("no audio")
    drop(page, SENTENCE.path.read_bytes())
    expect(page.get_by_role("log")).to_contain_text("station")
    expect(page.get_by_role("status")).to_have_text("Ready")
    assert says(transcript(page), SENTENCE.text)
    assert page.evaluate("document.documentElement.scrollWidth") == 340

    page.once("dialog", lambda dialog: dialog.dismiss())
    button(page, "Clear").click()
    assert downloaded(page, "VTT").startswith("WEBVTT\n\n00:00:00.")
    button(page, "Clear").click()  # Now that it is saved, without a question.
    assert transcript(page) == ""


def test_a_refused_microphone_is_explained(page, server_url):
    page.context.clear_permissions()
    page.context.grant_permissions([])
    page.goto(http_url(server_url))
    button(page, "Start microphone").click()
    expect(page.get_by_role("alert")).to_contain_text("refused")
    expect(page.get_by_role("status")).to_have_text("Ready")


def test_the_key(page):
    with thread_server(api_key="a/b=c") as url:
        page.goto(http_url(url))
        page.get_by_label("API key").fill("wrong")
        button(page, "Start microphone").click()
        expect(page.get_by_role("alert")).to_contain_text("key is missing or wrong")
        expect(page.get_by_label("API key")).to_be_focused()
        page.get_by_label("API key").fill("a/b=c")
        page.locator("#file").set_input_files(SENTENCE.path)
        expect(page.get_by_role("log")).to_contain_text("station")
        page.on("dialog", lambda dialog: dialog.accept())
        button(page, "Start microphone").click()
        expect(page.get_by_role("status")).to_have_text("Listening")
        stop(page)


class Script:
    """Stands in for the server's WebSocket, to say what no model would."""

    def __init__(self, page, url):
        self._page, self._sockets, self.hellos = page, [], []
        page.route_web_socket(re.compile(""), self._connected)
        page.goto(http_url(url))
        button(page, "Start microphone").click()

    def _connected(self, socket):
        self._sockets.append(socket)
        socket.on_message(lambda data: isinstance(data, str) and "{" in data and self.hellos.append(json.loads(data)))

    def accept(self, count):
        while len(self.hellos) < count:
            self._page.wait_for_timeout(20)
        self.send(message="SERVER_READY", model="tiny")
        return self.hellos[-1]

    def send(self, **message):
        self._sockets[-1].send(json.dumps(message))

    def close(self, code):
        self._sockets[-1].close(code=code, reason="scripted")


def segment(text, start, end, **more):
    return {"text": text, "start": str(start), "end": str(end), "language": "en", "completed": not more, **more}


def test_text_stays_text(page, server_url):
    script = Script(page, server_url)
    script.accept(1)
    script.send(status="WARNING", message=MARKUP)
    partial = segment(MARKUP, 0.3, 0.4, settled=len(MARKUP) - len(" stays"))
    script.send(segments=[segment(MARKUP, 0, 0.2), partial], final_until="0.2")
    for shown in page.get_by_role("alert"), page.locator("#lines p"), page.locator("#partial p"):
        expect(shown).to_have_text(MARKUP)
    assert page.locator("#partial .unsettled").text_content() == " stays"
    button(page, "Large type").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP * 2)
    page.keyboard.press("Escape")
    expect(button(page, "Large type")).to_be_focused()
    assert page.locator("img").count() == 1
    assert "<" not in downloaded(page, "VTT")
    assert not re.search(r"<img|\{\\| --> \D", downloaded(page, "SRT"))
    script.send(final_until="0.5")
    expect(page.locator("#partial")).to_be_empty()


def test_the_newest_text_stays_in_sight_until_the_reader_scrolls_up(page, server_url):
    script, lines = Script(page, server_url), page.locator("#lines p")
    script.accept(1)
    for count in range(40):
        script.send(segments=[segment(" A line.", count, count + 1)], final_until="0")
    expect(lines.nth(39)).to_be_in_viewport()
    page.set_viewport_size({"width": 390, "height": 600})
    expect(lines.nth(39)).to_be_in_viewport()
    page.get_by_role("group", name="Text").press("Home")
    expect(lines.first).to_be_in_viewport()
    script.send(segments=[segment(" One more.", 50, 51)], final_until="0")
    expect(lines).to_have_count(41)
    expect(lines.first).to_be_in_viewport()


def test_it_resumes_after_each_kind_of_close_and_a_new_choice(page, server_url):
    script = Script(page, server_url)
    assert script.accept(1)["sample_rate"] == page.evaluate("new AudioContext().sampleRate")
    expect(page.get_by_role("timer")).not_to_have_text("0:00")
    for count, code in enumerate([1011, 1012, 1013], 1):
        script.send(segments=[segment(f" {count}", count / 5 - 0.1, count / 5)], final_until=str(count / 5))
        script.close(code)
        hello = script.accept(count + 1)
        assert (hello["time_offset"], hello["context"]) == (pytest.approx(count / 5), " 1 2 3"[: 2 * count])
    page.get_by_role("combobox").select_option("German")
    assert script.accept(5)["language"] == "de"
    page.get_by_role("switch").check()
    assert script.accept(6)["task"] == "translate"
    script.send(status="ERROR", message="It cannot be done")
    script.close(1008)
    expect(page.get_by_role("alert")).to_have_text("It cannot be done")
    assert transcript(page).split() == ["1", "2", "3"]


def test_the_page_writes_the_same_files_as_the_commands(page, server_url):
    texts = [
        " " + sample("unbroken").text,
        " " + STORY.text,
        "今日は天気がいいので、公園へ散歩に行きました。「桜がきれいですね」と友達が言いました。" * 3,
        "วันนี้อากาศดีมากเราจึงไปเดินเล่นที่สวนสาธารณะ" * 4,
        " 오늘은 날씨가 좋아서 공원에 산책을 갔습니다." * 4,
        " आज मौसम अच्छा है, इसलिए हम पार्क गए।" * 4,
        " هل الطقس جميل اليوم؟ نعم، إنه جميل." * 4,
        " " + "x" * 200,
        MARKUP + "\n\n\x1b[2J\u202e",
        " ",
    ]
    generator, segments = random.Random(0), []
    for at, text in enumerate(texts * 4):
        start, parts = 3500 + 20 * at, re.findall(r"\s*\S{1,12}|\s+", text)
        times = sorted(start + generator.randrange(2200) / 100 for _ in range(2 * len(parts)))
        timed = tuple(Word(part, *times[2 * index : 2 * index + 2]) for index, part in enumerate(parts))
        segments.append(Segment(text, start, start + 20, generator.choice([(), timed, timed, timed[1:]])))
    page.goto(http_url(server_url))
    in_the_page = "async ([segments, form]) => (await import('./page/subtitles.js')).render(segments, form)"
    for form in "txt", "srt", "vtt":
        assert page.evaluate(in_the_page, [json.loads(render(segments, "json"))["segments"], form]) == render(
            segments, form
        )


def test_the_theme_follows_the_system_until_it_is_chosen(page, server_url):
    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))[0])

    page.emulate_media(color_scheme="dark")
    page.goto(http_url(server_url))
    assert brightness() < 50
    button(page, "Dark theme").click()
    page.reload()
    assert brightness() > 200


def test_only_the_pages_own_files_are_served(server_url):
    assert httpx.get(http_url(server_url, "/page/app.js")).headers["content-type"].startswith("text/javascript")
    assert httpx.get(http_url(server_url, "/page/index.html")).status_code == 404
