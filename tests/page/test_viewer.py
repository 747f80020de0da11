"""The viewer's page and the overlay in Chromium, on a stand-in for their event stream."""

import json
import re
import textwrap

from playwright.sync_api import expect

from tests.page.user import MARKUP, assert_accessible, button
from tests.servers import http_url
from tests.support import sample

STORY = sample("story")
EVENT_SOURCE = """window.EventSource = class extends EventTarget {
    constructor(url) { window.source = Object.assign(super(), { url, close() {} }) }
}"""


def open_viewer(page, url):
    """Open a viewer's page. Returns a function that sends it an event."""
    page.add_init_script(EVENT_SOURCE)
    page.goto(url)
    dispatch = "([name, data, lastEventId]) => source.dispatchEvent(new MessageEvent(name, { data, lastEventId }))"
    return lambda name, id="", **data: page.evaluate(dispatch, [name, json.dumps(data), str(id)])


def test_a_viewer_chooses_size_and_contrast_and_sees_markup_as_text(page, server_url):
    send = open_viewer(page, http_url(server_url, "/watch/any"))
    send("final", text=MARKUP, speaker=MARKUP, language="en")
    send("partial", text=" Firm soft", committed=5, language="en")
    line = page.locator("#lines p")
    expect(line).to_have_text(f"{MARKUP}: {MARKUP}")
    expect(page.locator(".tentative")).to_have_text("soft")
    button(page, "Larger type").dblclick()
    page.get_by_label("Contrast").select_option("Yellow on black")
    assert_accessible(page)
    page.reload()
    send("final", text=" Again.")
    expect(line).to_have_css("font-size", "40px")
    expect(line).to_have_css("color", "rgb(255, 233, 77)")


def test_the_overlay_rolls_up_never_reflows_and_clears(page, server_url):
    page.clock.install()
    send, lines = open_viewer(page, http_url(server_url, "/watch/any?overlay")), page.locator("#overlay p")
    assert "after=now" in page.evaluate("source.url")
    send("status", state="live")
    text, screens = " " + STORY.text, []
    for committed in [match.end() for match in re.finditer(r"\S+", text)][:-2:3]:
        send("partial", text=text[:committed] + " maybe", committed=committed)
        page.clock.run_for(700)
        screens.append(lines.all_text_contents())
    send("final", text=text)
    page.clock.run_for(1500)
    wrapped = textwrap.wrap(STORY.text, 42)
    assert lines.all_text_contents() == wrapped[-3:]
    assert all(whole.startswith(shown) for screen in screens for shown, whole in zip(screen, wrapped, strict=False))
    assert len(screens[-1]) == 3
    expect(lines.first).not_to_be_in_viewport(ratio=0.1)
    expect(lines.last).to_be_in_viewport(ratio=0.99)
    expect(page.locator("html")).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    page.clock.run_for(6000)
    expect(lines).to_have_count(0)


def test_the_overlay_shows_each_word_once_across_speakers_a_restart_and_its_own_outage(page, server_url):
    def shown():
        page.clock.run_for(2500)
        return " ".join(page.locator("#overlay p").all_text_contents())

    page.clock.install()
    send = open_viewer(page, http_url(server_url, "/watch/any?overlay"))
    send("status", 1000, state="live")
    send("partial", text=" Hi. Yes. No way", committed=12, start=0, end=3)
    send("final", 2000, text=" Hi.", start=0, end=1)
    send("partial", text="", committed=0)
    send("final", 2001, text=" Yes.", start=1, end=2)
    send("final", 2002, text=" No way.", start=2, end=3)
    send("partial", text=" We go on", committed=6, start=3, end=5)
    send("final", 2003, text=" So we go on.", start=3, end=5)
    assert shown() == "Hi. Yes. No way. We go on."

    page.evaluate("source.onerror()")
    page.clock.run_for(10_000)
    assert "after=2003" in page.evaluate("source.url")
    send("final", 8000, text=" Missed.", start=9, end=10)
    send("status", state="live")
    assert shown() == "Missed."

    page.clock.fast_forward(600_000)
    send("final", 20_000, text=" Long ago.", start=19, end=20)
    send("final", 610_000, text=" Just now.", start=609, end=610)
    assert shown() == "Just now."
    send("clear", 620_000)
    assert shown() == ""


def test_a_change_of_language_keeps_the_text_that_the_server_no_longer_has(page, server_url):
    send, lines = open_viewer(page, http_url(server_url, "/watch/any")), page.locator("#lines p")
    page.get_by_label("Language").evaluate(
        "list => (list.add(new Option('German', 'de')), list.parentNode.hidden = false)"
    )
    for id, text in (9, "One."), (10, "Two."):
        send("final", id, text=text)
    send("status", state="waiting")
    page.get_by_label("Language").select_option("German")
    assert page.evaluate("source.url").endswith("after=&language=de")
    for id, text in (10, "Zwei."), (11, "Drei."):
        send("final", id, text=text)
    send("status", state="revoked")
    expect(page.get_by_label("Language")).to_be_disabled()
    expect(lines).to_have_text(["One.", "Zwei.", "Drei."])
