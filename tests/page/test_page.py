"""The speaker's page in Chromium, with a speech file as the microphone."""

import base64
import json
import random
import re
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from tests.page.browser import INSECURE_HOST, Proxy
from tests.page.user import (
    FED_MICROPHONE,
    MARKUP,
    Script,
    assert_accessible,
    button,
    clear,
    downloaded,
    drop,
    press_main,
    segment,
    stop,
    transcript,
)
from tests.protocols.adapters import SENTENCE, THANKS, port_of, says
from tests.servers import http_url, thread_server
from tests.support import sample, words
from tests.transcripts.texts import TEXTS, spoken
from whisper_live.client import Segment, Word, render

STORY = sample("story")
SLOW_WORKLET = """const add = AudioWorklet.prototype.addModule;
AudioWorklet.prototype.addModule = async function (url) {
    await new Promise((resolve) => setTimeout(resolve, 300));
    window.openedTooEarly = microphones.length;
    return add.call(this, url);
}"""
CUT_OFF_CONTROLS = """[...document.querySelectorAll("button")].filter((button) => {
    const { left, top, right, bottom } = button.getBoundingClientRect();
    return Math.min(left, top, innerWidth - right, innerHeight - bottom) < 0 || button.scrollWidth > button.offsetWidth;
}).map((button) => button.id || button.textContent)"""


def test_a_speaker_and_an_audience_behind_a_proxy_lose_no_word_in_an_outage(page, server_url, tmp_path):
    with Proxy(port_of(server_url), tmp_path) as proxy:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(proxy.url, wait_until="commit")
        page.wait_for_url(proxy.url + "/")
        button(page, "Share").click()
        field = page.get_by_label("Link", exact=True)
        expect(field).to_have_value(re.compile(rf"{proxy.url}/watch/[\w-]{{22}}$"))
        page.wait_for_function("() => qr.naturalWidth > 0")
        assert_accessible(page)
        viewer = page.context.new_page()
        viewer.goto(link := field.input_value())
        expect(viewer.get_by_role("status")).to_have_text("Waiting for the speaker")
        expect(viewer.get_by_label("Language")).to_be_hidden()

        page.reload()
        button(page, "Start microphone").press("Enter")
        expect(page.get_by_role("log")).to_contain_text("river")
        proxy.cut()
        expect(viewer.get_by_role("status")).to_have_text("Reconnecting")
        expect(page.get_by_role("status")).to_have_text("Reconnecting")
        clock = page.get_by_role("timer")
        for _ in range(2):
            expect(clock).not_to_have_text(clock.text_content())
        proxy.down = False
        expect(page.get_by_role("log")).to_contain_text("come from")
        expect(viewer.get_by_role("log")).to_contain_text("come from")
        assert says(transcript(viewer), STORY.text)
        stop(page)
        assert all(url.startswith(proxy.url.removesuffix("/speech")) for url in requests)

        button(page, "Sharing").click()
        page.get_by_label("this computer’s address").fill("lectern.test")
        expect(field).to_have_value(link.replace("127.0.0.1", "lectern.test"))
        expect(page.locator("#qr")).to_have_attribute("src", re.compile("lectern.test"))
        button(page, "Stop sharing").click()
        expect(viewer.get_by_role("status")).to_have_text("The speaker has stopped sharing")

    assert says(transcript(page), STORY.text)
    assert len(words(transcript(page))) == pytest.approx(len(words(STORY.text)), abs=1), transcript(page)
    expect(page.locator("#heard")).to_have_text("English")
    times = re.findall(r"00:00:(\d\d),(\d{3})", downloaded(page, "SRT"))
    assert len(times) >= 4
    assert times == sorted(times)
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == downloaded(page, "TXT")


@pytest.mark.usefixtures("full_browser")
def test_a_shared_tab(page, server_url):
    radio = page.context.new_page()
    source = base64.b64encode(THANKS.path.read_bytes()).decode()
    radio.set_content(f"<title>Radio</title><audio controls src='data:audio/flac;base64,{source}'></audio>")
    page.goto(http_url(server_url))
    page.bring_to_front()
    page.get_by_role("combobox", name="Language").select_option("English")
    button(page, "Use a tab").click()
    expect(page.get_by_role("status")).to_have_text("Listening")
    radio.evaluate("document.querySelector('audio').play()")
    expect(page.get_by_role("log")).to_contain_text("thank", ignore_case=True)
    radio.close()
    expect(page.get_by_role("alert")).to_contain_text("no longer shared")
    expect(page.get_by_role("status")).to_have_text("Ready")


def test_files_on_an_insecure_origin_and_a_phone(page, server_url):
    page.set_viewport_size({"width": 340, "height": 640})
    page.goto(http_url(server_url).replace("127.0.0.1", INSECURE_HOST))
    button(page, "Dismiss").click()
    button(page, "Start microphone").click()
    expect(page.get_by_role("alert")).to_contain_text("HTTPS")
    drop(page, {"talk.flac": b"no audio in here"})
    expect(page.get_by_role("alert")).to_contain_text("no audio")
    drop(page, {"talk.flac": SENTENCE.path.read_bytes()})
    expect(page.get_by_role("log")).to_contain_text("station")
    expect(page.get_by_role("status")).to_have_text("Ready")
    assert says(transcript(page), SENTENCE.text)
    assert page.evaluate("document.documentElement.scrollWidth") == 340

    page.reload()
    expect(page.get_by_role("log")).to_contain_text("station")
    page.once("dialog", lambda dialog: dialog.dismiss())
    button(page, "Clear").click()
    assert downloaded(page, "VTT").startswith("WEBVTT\n\n00:00:00.")
    clear(page)  # Now that it is saved, without a question.


@pytest.mark.usefixtures("full_browser")
def test_a_refused_microphone_is_explained(page, server_url):
    page.context.clear_permissions()
    page.context.grant_permissions([])
    page.goto(http_url(server_url))
    button(page, "Start microphone").click()
    expect(page.get_by_role("alert")).to_contain_text("refused")
    expect(page.get_by_role("status")).to_have_text("Ready")


def test_the_key_is_asked_for_at_the_start_and_when_the_server_comes_back_with_another(page, server_url, tmp_path):
    with thread_server(api_key="a/b=c") as url, Proxy(port_of(url), tmp_path) as proxy:
        key, alert, status = page.get_by_label("API key"), page.get_by_role("alert"), page.get_by_role("status")
        page.goto(proxy.url + "/")
        page.locator("#file").set_input_files(SENTENCE.path)
        expect(alert).to_contain_text("key is missing or wrong")
        expect(key).to_be_focused()
        key.fill("a/b=c")
        key.press("Enter")
        expect(page.get_by_role("log")).to_contain_text("station")
        expect(status).to_have_text("Ready")

        key.fill("wrong")
        page.on("dialog", lambda dialog: dialog.accept())
        press_main(page, "Start microphone")
        expect(alert).to_contain_text("key is missing or wrong")
        proxy.port = port_of(server_url)  # This server takes any key.
        key.press("Enter")
        expect(status).to_have_text("Listening")
        proxy.cut()
        proxy.port, proxy.down = port_of(url), False
        expect(status).to_have_text("Waiting for the API key")
        expect(key).to_be_focused()
        key.fill("a/b=c")
        key.press("Enter")
        expect(page.get_by_role("log")).to_contain_text("down the river")
        expect(alert).to_be_hidden()
        stop(page)


def test_a_transcript_outlives_a_reload_and_its_tab_until_it_is_cleared(page, server_url):
    script = Script(page, server_url)
    script.accept(1)
    script.send(segments=[segment(" One.", 0, 0.1), segment(" Two", 0.1, 0.2, committed=0)], final_until="0.1")
    expect(page.locator("#partial")).to_contain_text("Two")

    second = page.context.new_page()  # It must neither take the first tab's text nor write over it.
    other = Script(second, server_url)
    other.accept(1)
    other.send(segments=[segment(" Other.", 0, 0.1)], final_until="0.1")
    other.finish()
    second.reload()
    expect(second.locator("#lines p")).to_have_text(["Other."])
    expect(second.locator("#cut-off")).to_be_hidden()
    second.once("dialog", lambda dialog: dialog.accept())
    clear(second)
    script.send(segments=[segment(" Two", 0.1, 0.3, committed=0)], final_until="0.1")  # The first tab goes on.
    expect(page.locator("#partial")).to_contain_text("Two")
    page.wait_for_timeout(200)

    page.close()  # In the middle of a sentence.
    second.reload()
    expect(second.locator("#lines p")).to_have_text(["One.", "Two"])
    expect(second.get_by_text("incomplete: it ends at 0:00, where listening was cut off")).to_be_visible()
    assert downloaded(second, "TXT") == "One.\nTwo\n"
    clear(second)
    second.reload()
    press_main(second, "Start microphone")
    assert other.accept(2)["time_offset"] == 0
    assert transcript(second) == ""


def test_without_storage_the_page_warns_and_asks_before_it_is_left(page, server_url):
    page.add_init_script("IDBObjectStore.prototype.put = () => { throw new DOMException('', 'QuotaExceededError') }")
    script = Script(page, server_url)
    script.accept(1)
    script.send(segments=[segment(" One.", 0, 0.1)], final_until="0.1")
    script.finish()
    expect(page.get_by_role("alert")).to_contain_text("cannot keep the transcript")
    may_leave = "dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    assert not page.evaluate(may_leave)
    downloaded(page, "TXT")
    assert page.evaluate(may_leave)


def test_a_double_click_acts_once_and_discarding_audio_asks_first(page, server_url):
    script, questions, status = Script(page, server_url), [], page.get_by_role("status")
    script.accept(1)
    page.on("dialog", lambda dialog: (questions.append(dialog), dialog.accept() if questions[1:] else dialog.dismiss()))
    expect(page.get_by_role("timer")).not_to_have_text("0:00")
    button(page, "Stop").dblclick()
    expect(status).to_have_text("Finishing")
    assert not questions
    script.close(1012)
    press_main(page, "Discard the rest")
    assert "s of audio" in questions[0].message
    assert script.accept(2)["time_offset"] == 0
    press_main(page, "Discard the rest")
    expect(status).to_have_text("Ready")
    page.locator("#main").dispatch_event("click", {"detail": 2})  # The second half of a slow double click.
    assert status.text_content() == "Ready"


def test_a_frozen_server_and_an_unplugged_microphone_are_named(page, server_url):
    page.clock.install()
    script, status = Script(page, server_url, may_freeze=True), page.get_by_role("status")
    page.wait_for_function("() => microphones.length")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 10)
    script.accept(1)
    script.send(final_until="1000")  # On a slow machine, there is a backlog by now.
    expect(status).to_have_text("Listening")
    expect(page.get_by_role("meter")).not_to_have_attribute("aria-valuenow", "0")
    script.send(segments=[segment(" One", 0, 0.1, committed=0)], final_until="0")
    expect(page.locator("#lag")).to_have_text(re.compile(r"\d+\.\d+ s"))
    page.clock.run_for(6000)
    expect(status).to_have_text("Server is not answering")
    assert float(page.locator("#lag").text_content().split()[0]) >= 6
    script.send(final_until="1000")
    expect(status).to_have_text("Listening")
    expect(page.locator("#lag")).to_be_hidden()
    page.evaluate("microphones.at(-1).dispatchEvent(new Event('ended'))")
    expect(page.get_by_role("alert")).to_contain_text("microphone was disconnected")
    expect(status).to_have_text("Finishing")


def test_the_microphone_opens_only_once_it_can_be_recorded_and_can_be_changed(page, server_url):
    page.add_init_script(SLOW_WORKLET)
    script = Script(page, server_url)
    script.accept(1)
    page.get_by_role("combobox", name="Microphone").select_option("Fake Audio Input 2")
    page.wait_for_function("() => microphones[0].readyState === 'ended'")
    assert page.evaluate("[microphones[1].label, microphones[1].readyState]") == ["Fake Audio Input 2", "live"]
    clock = page.get_by_role("timer")
    expect(clock).not_to_have_text(clock.text_content())
    assert (len(script.hellos), page.evaluate("openedTooEarly")) == (1, 0)


def test_a_folder_a_second_file_and_a_cancelled_file_are_named(page, server_url, tmp_path):
    uploads, alert = [], page.get_by_role("alert")
    page.route("**/transcriptions", lambda route: uploads.append(route))  # The server never gets them.
    page.goto(http_url(server_url))
    browser = page.context.new_cdp_session(page)
    for kind in "dragEnter", "dragOver", "drop":
        dragged = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": dragged})
    expect(alert).to_contain_text("is a folder")
    drop(page, {"a.avi": b"RIFF", "b.wav": b"RIFF"})
    expect(alert).to_contain_text("Left out: b.wav")
    press_main(page, "Cancel")
    expect(alert).to_contain_text("a.avi was cancelled")
    for held in uploads:
        held.abort()


def test_a_file_is_played_from_a_word_and_corrected(page, server_url):
    page.goto(http_url(server_url))
    page.locator("#file").set_input_files(STORY.path)
    expect(page.get_by_role("log")).to_contain_text("come from")
    expect(page.get_by_role("status")).to_have_text("Ready")
    assert 0.8 < page.evaluate("progress.position") <= 1
    word = page.get_by_text("farmer", exact=True)
    page.evaluate("player.addEventListener('play', () => { window.playedFrom = player.currentTime; player.pause() })")
    word.click()
    expect(word).to_have_class("playing")
    assert 2 < page.evaluate("playedFrom") < 4.5
    assert_accessible(page)

    before = downloaded(page, "SRT")
    button(page, "Correct").click()
    line = page.get_by_role("textbox").filter(has_text="farmer")
    line.fill(line.text_content().replace("farmer", "<b>miller"))
    assert_accessible(page)
    page.keyboard.press("Enter")
    page.reload()
    expect(page.get_by_role("log")).to_contain_text("<b>miller")
    after = downloaded(page, "SRT")
    assert "miller" in after
    assert re.findall(".* -->", after) == re.findall(".* -->", before)
    page.get_by_role("log").get_by_text("miller").click()
    expect(page.get_by_role("alert")).to_contain_text("open story.flac again")
    page.locator("#file").set_input_files(STORY.path)
    expect(page.get_by_label("The file")).to_be_visible()
    assert "miller" in transcript(page)


def test_controls_and_the_newest_text_fit_small_screens_and_large_fonts(page, server_url):
    script = Script(page, server_url)
    script.accept(1)
    script.send(segments=[segment(" A line.", count, count + 1) for count in range(20)], final_until="0")
    browser = page.context.new_cdp_session(page)
    for width, height, font_px in (390, 664, 24), (844, 340, 16), (844, 340, 24), (320, 568, 16), (820, 1100, 16):
        browser.send("Page.setFontSizes", {"fontSizes": {"standard": font_px}})
        page.set_viewport_size({"width": width, "height": height})
        expect(page.locator("#lines p").nth(19)).to_be_in_viewport(ratio=0.99)
        assert page.evaluate(CUT_OFF_CONTROLS) == [], (width, height, font_px)
        if button(page, "Options").is_visible():
            button(page, "Options").click()
            expect(page.get_by_label("Hotwords")).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == width
            button(page, "Options").click()


def test_a_wide_window_shows_the_models_whole_name(page, server_url):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(http_url(server_url))
    button(page, "Start microphone").click()
    expect(page.locator("#lag")).to_be_visible()
    expect(page.locator("#heard")).to_have_text("English")
    assert page.locator("#model").evaluate("(name) => name.scrollWidth - name.clientWidth") == 0


def test_the_start_button_fits_every_phone(page, server_url):
    page.goto(http_url(server_url))
    for width in range(320, 421, 10):
        page.set_viewport_size({"width": width, "height": 640})
        spare_px = page.evaluate("main.clientWidth - main.firstChild.clientWidth - main.lastChild.offsetWidth")
        assert spare_px >= 24, width
        assert page.evaluate(CUT_OFF_CONTROLS) == [], width


def test_turning_a_phone_keeps_the_reading_place(page, server_url):
    page.set_viewport_size(upright := {"width": 360, "height": 740})
    script, lines = Script(page, server_url), page.locator("#lines p")
    script.accept(1)
    script.send(segments=[segment(" " + SENTENCE.text * 2, at, at + 1) for at in range(60)], final_until="0")
    expect(lines.nth(59)).to_be_in_viewport()
    page.locator(".line").nth(40).evaluate("line => line.scrollIntoView()")
    expect(button(page, "Latest")).to_be_visible()
    for size in [{"width": 740, "height": 360}, upright] * 2:
        page.set_viewport_size(size)
        page.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        assert page.evaluate("lines.children[40].offsetTop - scroller.scrollTop") == pytest.approx(0, abs=5)


def test_a_muted_microphone_leaves_large_type_open_and_its_notice_ends_with_the_first_sound(page, server_url):
    page.add_init_script(FED_MICROPHONE)
    Script(page, server_url).accept(1)
    button(page, "Large type").click()
    page.evaluate("feed(6, 0)")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("gives no sound")
    page.evaluate("feed(0.1, 1000)")
    expect(page.get_by_text("gives no sound")).to_have_count(0)
    expect(page.get_by_role("dialog")).to_be_visible()


def test_text_stays_text(page, server_url):
    script = Script(page, server_url)
    script.accept(1)
    script.send(status="WARNING", message=MARKUP)
    partial = segment(MARKUP, 0.3, 0.4, committed=len(MARKUP) - len(" stays"))
    script.send(segments=[segment(MARKUP, 0, 0.2), partial], final_until="0.2")
    for shown in page.get_by_role("alert"), page.locator("#lines p"), page.locator("#partial p"):
        expect(shown).to_have_text(MARKUP)
    assert page.locator("#partial .tentative").text_content() == " stays"
    button(page, "Large type").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP * 2)
    page.keyboard.press("Escape")
    expect(button(page, "Large type")).to_be_focused()
    assert page.locator("img[onerror]").count() == 0
    assert "<" not in downloaded(page, "VTT")
    assert not re.search(r"<img|\{\\| --> \D", downloaded(page, "SRT"))
    script.send(final_until="0.5")
    expect(page.locator("#partial")).to_be_empty()


def test_doubtful_words_are_marked_on_request_until_they_are_corrected(page, server_url):
    def underlined():
        script = "spans => spans.filter((span) => getComputedStyle(span).textDecorationStyle === 'wavy')"
        return page.locator("#lines span").evaluate_all(f"{script}.map((span) => span.textContent)")

    script, heard = Script(page, server_url), {" A": 0.9, " former": 0.2, " watched": 0.8, " hit.": 0.4}
    script.accept(1)
    timed = [{"word": w, "start": at, "end": at + 1, "probability": p} for at, (w, p) in enumerate(heard.items())]
    script.send(segments=[segment("".join(heard), 0, 4) | {"words": timed}], final_until="4")
    script.finish()
    assert (transcript(page), underlined()) == ("A former watched hit.", [])
    page.get_by_role("switch", name="Doubtful words").check()
    assert underlined() == ["former", "hit."]
    button(page, "Correct").click()
    assert underlined() == ["former", "hit."]
    page.get_by_role("textbox", name="Text at").fill("A farmer watched hit.")
    button(page, "Correct").click()
    assert underlined() == ["hit."]
    page.reload()
    expect(page.locator("#lines p")).to_have_text("A farmer watched hit.")
    assert underlined() == ["hit."]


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
    button(page, "Latest").click()
    script.send(segments=[segment(" And another.", 52, 53)], final_until="0")
    expect(lines.nth(41)).to_be_in_viewport()

    page.get_by_role("group", name="Text").press("Home")
    expect(lines.first).to_be_in_viewport()
    script.finish()
    page.once("dialog", lambda dialog: dialog.accept())
    clear(page)
    press_main(page, "Start microphone")
    script.accept(2)
    script.send(segments=[segment(" A line.", count, count + 1) for count in range(40)], final_until="0")
    expect(lines.nth(39)).to_be_in_viewport()


def test_it_resumes_after_each_kind_of_close_and_a_new_choice(page, server_url):
    script = Script(page, server_url)
    hello = script.accept(1)
    assert hello["sample_rate"] == page.evaluate("new AudioContext().sampleRate")
    assert (hello["send_last_n_segments"], hello["language_per_turn"]) == (1, True)
    expect(page.get_by_role("timer")).not_to_have_text("0:00")
    for count, code in enumerate([1011, 1012, 1013], 1):
        script.send(segments=[segment(f" {count}", count / 5 - 0.1, count / 5)], final_until=str(count / 5))
        script.close(code)
        hello = script.accept(count + 1)
        assert (hello["time_offset"], hello["context"]) == (pytest.approx(count / 5), " 1 2 3"[: 2 * count])
    page.get_by_role("combobox", name="Language").select_option("German")
    assert script.accept(5)["language"] == "de"
    page.get_by_role("switch", name="Translate").check()
    assert script.accept(6)["task"] == "translate"
    page.get_by_label("Hotwords").fill("Ada, Zürich")
    page.keyboard.press("Enter")
    hello = script.accept(7)
    assert (hello["hotwords"], hello["language_per_turn"]) == ("Ada, Zürich", False)
    script.send(status="ERROR", message="It cannot be done")
    script.close(1008)
    expect(page.get_by_role("alert")).to_have_text("It cannot be done")
    assert transcript(page).split() == ["1", "2", "3"]
    page.reload()
    expect(page.get_by_role("switch", name="Translate")).to_be_checked()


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
        *(re.sub("[{}]", "", text) for text in TEXTS.values()),
        *(" - Is it you?", " - Yes.", " Then we went to the", "shop", " Windows היא מערכת."),
        MARKUP + "\n\n\x1b[2J\u202e",
        " ",
    ]
    generator, segments = random.Random(0), []
    for at, text in enumerate(texts * 4):
        start, parts = 3500 + 20 * at, re.findall(r"\s*\S{1,12}|\s+", text)
        times = sorted(start + generator.randrange(2200) / 100 for _ in range(2 * len(parts)))
        timed = tuple(Word(part, *times[2 * index : 2 * index + 2]) for index, part in enumerate(parts))
        words, language = generator.choice([(), timed, timed, timed[1:]]), generator.choice([None, None, "de", "he"])
        segments.append(Segment(text, start, start + 20, words, language))
    for text in texts * 3:
        start = segments[-1].end + generator.choice([0, 0.3, 3])
        segments.append(spoken(text.strip("\u202e\n"), start, generator.choice([9, 16, 30])))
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
    assert_accessible(page)
    button(page, "Dark theme").click()
    page.reload()
    assert brightness() > 200


def test_another_site_can_frame_the_overlay_but_not_the_page(browser, server_url):
    with closing(browser.new_page()) as site:
        site.goto(http_url(server_url, "/health").replace("127.0.0.1", INSECURE_HOST))
        site.set_content(
            "".join(f"<iframe src='{http_url(server_url, path)}'></iframe>" for path in ("/", "/watch/a?overlay"))
        )
        assert [frame.locator("#main, #overlay").count() for frame in site.frames[1:]] == [0, 1]


def test_only_the_pages_own_files_are_served(server_url):
    assert httpx.get(http_url(server_url, "/page/app.js")).headers["content-type"].startswith("text/javascript")
    assert httpx.get(http_url(server_url, "/page/index.html")).status_code == 404
