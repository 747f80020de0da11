"""Speaker labels on the page, in Chromium."""

import json

from playwright.sync_api import expect

from tests.page.user import Script, assert_accessible, button, downloaded, press_main, segment
from whisper_live.client import Segment, render

NAME = "<b>Zoë</b> & --> co"
TEXT = " This sentence is long enough to need two cues, since it has many more than eighty-four letters in it."


def test_speakers_are_coloured_renamed_and_resumed(page, server_url):
    def said(start, number):
        return segment(TEXT, start, start + 9) | {"speaker": f"SPEAKER_0{number}"}

    def colours():
        return page.locator("#lines p").evaluate_all("all => all.map((p) => getComputedStyle(p).borderLeftColor)")

    script = Script(page, server_url)
    assert not script.accept(1)["speakers"]
    page.get_by_role("switch", name="Speakers").check()
    assert script.accept(2)["speakers"]
    script.send(segments=[said(0, 0), said(10, 0), said(20, 1), said(30, 0)], final_until="0", speaker_state="1:print")
    names = page.locator("#lines button.speaker:visible")
    expect(names).to_have_text(["Speaker 1", "Speaker 2", "Speaker 1"])
    assert [colour == colours()[0] for colour in colours()] == [True, True, False, True]
    script.close(1012)
    assert script.accept(3)["speaker_state"] == "1:print"

    names.first.click()
    page.get_by_label("New name for Speaker 1").fill(NAME)
    page.keyboard.press("Enter")
    expect(names).to_have_text([NAME, "Speaker 2", NAME])
    assert_accessible(page)
    script.finish()
    speakers = NAME, NAME, "SPEAKER_01", NAME
    expected = [Segment(TEXT, 10 * at, 10 * at + 9, speaker=speaker) for at, speaker in enumerate(speakers)]
    for form in "txt", "srt", "vtt":
        assert downloaded(page, form.upper()) == render(expected, form)

    button(page, "Correct").click()
    page.get_by_role("textbox", name="Text at 0:00").fill("")
    assert downloaded(page, "SRT") == render(expected[1:], "srt")

    # The names are stored and the voiceprints are not, so a new stream's first speaker may be somebody else.
    page.reload()
    expect(names).to_have_text([NAME, "Speaker 2", NAME])
    press_main(page, "Start microphone")
    assert "print" not in json.dumps(script.accept(4))
    script.send(segments=[said(50, 0)], final_until="0")
    expect(names.last).to_have_text("Speaker 3")
    button(page, "Speaker 3").click()
    page.keyboard.type(NAME + "\n")
    expect(names).to_have_text([NAME, "Speaker 2", NAME])
    assert colours()[-1] == colours()[0]
    button(page, "Share").click()
    assert script.accept(5)["shown"]["first_speaker"] == 2
