"""The page loses no text unasked, and leaves none readable that was cleared or is no longer shared."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
from playwright.sync_api import expect

from tests.page.user import assert_accessible, button, clear, downloaded, drop, transcript
from tests.protocols.adapters import THANKS
from tests.servers import http_url, talk, until

STORE_VERSION_1 = """(summaries) => new Promise((resolve) => {
    const request = indexedDB.open("whisper-live", 1);
    request.onupgradeneeded = () => {
        const summaryStore = request.result.createObjectStore("summaries", { keyPath: "id" });
        const segmentStore = request.result.createObjectStore("segments");
        summaries.forEach(({ text, ...summary }, at) => {
            const defaults = { file: null, unsaved: true, partial: null, names: [] };
            summaryStore.put({ id: text, changedAt: at + 1, ...defaults, ...summary });
            segmentStore.put({ text, start: 0, end: 61, language: "en", completed: true }, [text, 0]);
        });
    };
    request.onsuccess = () => resolve(request.result.close());
})"""
COUNT_STORED = """() => new Promise((resolve) => {
    indexedDB.open("whisper-live").onsuccess = ({ target }) => {
        const count = target.result.transaction("segments").objectStore("segments").count();
        count.onsuccess = () => resolve(count.result);
    };
})"""


def visit_with_stored(page, server_url, *summaries):
    """Open the page in a browser where earlier versions have stored transcripts, the newest last."""
    page.goto(http_url(server_url, "/health"))
    page.evaluate(STORE_VERSION_1, summaries)
    page.goto(http_url(server_url))
    expect(page.locator("#lines p")).to_have_text([summaries[-1]["text"]])


def new_tab(page, url):
    (tab := page.context.new_page()).goto(url)
    return tab


def answer_uploads(page, *texts, complete):
    """Answer with a segment for each text, and a second for each word."""
    events, start = [], 0
    for text in texts:
        words = [{"word": word, "start": at, "end": at + 1} for at, word in enumerate(text.split(), start)]
        events.append({"segment": {"text": text, "start": start, "end": (start := start + len(words)), "words": words}})
    events += [{"type": "transcript.text.done", "text": "".join(texts)}] * complete
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    page.route("**/transcriptions", lambda route: route.fulfill(body=body))


def test_clear_leaves_no_text_for_the_next_visit_and_spares_an_open_tab(page, server_url):
    visit_with_stored(page, server_url, {"text": "Oldest."}, {"text": "Older."}, {"text": "Open."})
    second, questions = new_tab(page, page.url), []
    expect(second.locator("#lines p")).to_have_text(["Older."])
    second.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    clear(second)
    assert "a closed tab" in questions[0]
    page.wait_for_function("() => localStorage['whisper-live.cleared-at']")
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(page.locator("#lines p")).to_have_text(["Open."])
    page.close()
    until(lambda: not second.evaluate("navigator.locks.query()")["held"])
    second.reload()
    until(lambda: not second.evaluate(COUNT_STORED))
    assert transcript(second) == ""


def test_a_refused_file_erases_nothing(page, server_url):
    visit_with_stored(page, server_url, {"text": "Kept.", "file": {"name": "a.wav", "size": 4, "complete": False}})
    expect(page.get_by_text("incomplete: it ends at 1:01. Open a.wav again")).to_be_visible()
    assert_accessible(page)
    page.on("dialog", lambda dialog: dialog.accept())
    drop(page, {"notes.txt": b"no audio in here"})
    expect(page.get_by_role("alert")).to_contain_text("no audio")
    expect(page.locator("#name")).to_have_text("a.wav")
    page.reload()
    expect(page.locator("#lines p")).to_have_text(["Kept."])


def test_a_file_that_broke_off_gets_its_rest_and_keeps_its_corrections(page, server_url):
    answer_uploads(page, " One two.", " Three", complete=False)
    page.goto(http_url(server_url))
    drop(page, {"a.wav": b"RIFF"})
    expect(page.locator("#cut-off")).to_contain_text("0:03")
    button(page, "Correct").click()
    page.get_by_role("textbox", name="Text at 0:00").fill("One too.")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator("#cut-off")).to_contain_text("0:03")
    answer_uploads(page, " One two.", " Three four.", " Five.", complete=True)
    drop(page, {"a.wav": b"RIFF"})
    expect(page.locator("#lines p")).to_have_text(["One too.", "Three", "four.", "Five."])
    expect(page.get_by_role("status")).to_have_text("Ready")
    expect(page.locator("#cut-off")).to_be_hidden()
    assert "00:00:02,000 --> 00:00:03,916\nThree four." in downloaded(page, "SRT")


def test_the_player_follows_its_word_until_the_reader_scrolls_away(page, server_url):
    def play_at(seconds):
        page.evaluate("(now) => { window.now = now; player.dispatchEvent(new Event('timeupdate')) }", seconds)

    answer_uploads(page, *(f" Word{at}." for at in range(80)), complete=True)
    page.goto(http_url(server_url))
    drop(page, {"a.flac": THANKS.path.read_bytes()})
    expect(page.get_by_text("Word79.").first).to_be_in_viewport()
    page.evaluate(
        "Object.defineProperties(player, { currentTime: { get: () => now }, paused: { value: false } }), null"
    )
    for seconds in 0, 1, 20, 40:
        play_at(seconds)
        expect(page.locator(".playing")).to_have_text(f"Word{seconds}.")
        expect(page.locator(".playing")).to_be_in_viewport(ratio=0.99)
    page.evaluate("scroller.scrollTop = 0")
    play_at(41)
    assert page.evaluate("scroller.scrollTop") == 0


def shared_link(page):
    page.locator("#share").click()
    expect(field := page.get_by_label("Link", exact=True)).to_have_value(re.compile("/watch/"))
    link = field.input_value()
    page.keyboard.press("Escape")
    return link


def test_a_link_loses_its_text_at_clear_and_can_be_revoked_after_its_tab_is_closed(page, server_url):
    visit_with_stored(page, server_url, {"text": "Thanks.", "unsaved": False})
    link, key = shared_link(page), page.evaluate("sessionStorage['whisper-live.broadcast-key']")
    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop.
        pool.submit(asyncio.run, talk(server_url, THANKS.audio, broadcast=key)).result()
    viewer = new_tab(page, link)
    expect(viewer.get_by_role("log")).to_contain_text("thank", ignore_case=True)
    page.route("**/text", lambda route: route.abort(), times=1)
    clear(page)
    expect(page.get_by_role("alert")).to_contain_text("deleted as soon as")
    expect(viewer.locator("#lines p")).to_have_count(0)
    viewer.reload()
    expect(viewer.get_by_role("status")).to_have_text("Waiting for the speaker")
    assert transcript(viewer) == ""

    later = new_tab(page, page.url)
    expect(later.locator("#left-behind p")).not_to_be_empty()
    expect(button(later, "Revoke")).to_be_hidden()  # The link's own tab is still open.
    page.close()
    later.wait_for_function("() => (dispatchEvent(new Event('focus')), !document.querySelector('#left-behind').hidden)")
    expect(button(later, "Share")).to_be_visible()
    assert_accessible(later)
    button(later, "Revoke").click()
    expect(viewer.get_by_role("status")).to_have_text("The speaker has stopped sharing")
    assert httpx.get(f"{link}/events").status_code == 410
    expect(button(later, "Revoke")).to_be_hidden()


def test_the_share_dialog_says_that_a_file_is_not_shared_and_takes_any_form_of_address(page, server_url):
    visit_with_stored(page, server_url, {"text": "Hello.", "file": {"name": "a.wav", "size": 4, "complete": True}})
    path, port = "/watch/" + shared_link(page).rpartition("/")[2], server_url.rpartition(":")[2]
    button(page, "File not shared").click()
    expect(page.get_by_text("A file’s text is not shared")).to_be_visible()
    for typed, base in {
        "https://captions.example.org": "https://captions.example.org",
        "HTTPS://captions.example.org:8443/speech/": "https://captions.example.org:8443/speech",
        "192.168.1.20": f"http://192.168.1.20:{port}",
        "lectern.local:80/": "http://lectern.local",
        "[fe80::1]": f"http://[fe80::1]:{port}",
        "http://": None,
    }.items():
        page.get_by_label("this computer’s address").fill(typed)
        assert page.get_by_label("Link", exact=True).input_value() == (base + path if base else "")
