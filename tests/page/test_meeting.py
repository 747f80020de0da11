"""The page takes the microphone and a tab together, and saves minutes."""

import base64
import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.page.user import FED_MICROPHONE, MARKUP, Script, assert_accessible, button, downloaded, segment, stop
from tests.servers import http_url
from tests.support import sample
from whisper_live.transcripts import Segment, render


def open_radio(page):
    radio, source = page.context.new_page(), base64.b64encode(sample("thanks").path.read_bytes()).decode()
    radio.set_content(f"<title>Radio</title><audio controls src='data:audio/flac;base64,{source}'></audio>")
    page.bring_to_front()
    return radio


@pytest.mark.usefixtures("full_browser")
def test_the_microphone_is_me_and_the_tab_is_the_others(page, server_url):
    radio = open_radio(page)
    page.goto(http_url(server_url))
    page.get_by_role("combobox", name="Language").select_option("English")
    button(page, "Meeting").click()
    expect(page.get_by_role("status")).to_have_text("Listening")
    page.get_by_role("switch", name="Speakers").uncheck()  # This server has no speaker model.
    expect(page.get_by_role("log")).to_contain_text("boat")
    radio.evaluate("document.querySelector('audio').play()")
    expect(page.get_by_role("log")).to_contain_text("thank", ignore_case=True)
    stop(page)
    minutes = downloaded(page, "MD")
    assert re.match(r"# Meeting\n\n\*\*Date:\*\* 20\d\d-\d\d-\d\d\n\n\*\*Attendees:\*\* Me, Others\n", minutes)
    assert re.search(r"^\*\*Me\*\* .*boat", minutes, re.MULTILINE)
    assert re.findall(r"^\*\*Others\*\* \(.*\) (\w+ \w+)\W*$", minutes, re.MULTILINE) == ["Thank you"]
    assert_accessible(page)


@pytest.mark.usefixtures("full_browser")
def test_a_meeting_resumes_with_a_channel_ahead_and_outlasts_its_microphone(page, server_url):
    open_radio(page)
    page.add_init_script(FED_MICROPHONE)
    script = Script(page, server_url)
    script.accept(1)
    script.send(segments=[segment(" Before.", 0, 1) | {"speaker": "SPEAKER_00"}], final_until="1", speaker_state="old")
    script.finish()
    button(page, "Meeting").click()
    hello = script.accept(2)
    assert [hello[key] for key in ("channels", "separate_channels", "speakers", "speaker_state")] == [2, True, True, ""]
    page.evaluate("feed(20, 1)")  # These are 10 s of two channels.

    def said(channel, text, start, **partial):
        words = [{"word": f" {word}", "start": at, "end": at + 1} for at, word in enumerate(text.split(), start)]
        fields = {"channel": channel, "words": words, "speaker": None if partial else "SPEAKER_00"}
        return segment(f" {text}", start, start + len(words), **partial) | fields

    partials = said(0, "My own words", 3, committed=7), said(1, "And", 6, committed=0)
    script.send(segments=[said(1, "They speak on.", 2), *partials], final_until="2")
    expect(page.locator("#partial p")).to_have_text(["My own words", "And"])
    page.evaluate("microphones.at(-1).onended()")
    expect(page.get_by_role("alert")).to_contain_text("the default one is used now")
    script.close(1012)
    hello = script.accept(3)
    assert (hello["time_offset"], hello["channel_offsets"], hello["loopback"]) == (2, [0, 5], True)
    script.send(segments=[said(0, "My on words.", 3)], final_until="2")
    script.send(segments=[said(1, "And more.", 6)], final_until="8")
    expect(page.locator("#partial p")).to_have_count(0)
    script.finish()
    lines = ["Speaker 1: Before.", "Speaker 2: They speak on.", "Me: My own words.", "Speaker 2: And more."]
    assert downloaded(page, "TXT").splitlines() == lines


def test_the_page_saves_a_meeting_as_the_commands_do(page, server_url):
    texts = [f" {sample('story').text}", MARKUP, ' =1+1, "a";-b', " *c* [d](e) &amp; #", " 今日は天気がいいです。"] * 8
    speakers = ["Me", "SPEAKER_00", "SPEAKER_00", "SPEAKER_00", "=Ada, *B*", "Me", "Me"] * 6
    meeting = [
        Segment(text, at * 3 + at // 9 * 9, at * 3 + at // 9 * 9 + 5, (), "en", int(speaker != "Me"), speaker, "")
        for at, (text, speaker) in enumerate(zip(texts, speakers, strict=False))
    ]
    lecture = [replace(each, speaker=None, channel=None) for each in meeting]
    origin = {"title": "A *title*", "date": "2026-03-04"}
    in_the_page = """async ([segments, origin]) => {
        const { render } = await import("./page/subtitles.js");
        const { markdown, table } = await import("./page/documents.js");
        return [render(segments, "srt"), render(segments, "vtt"), markdown(segments, origin), table(segments)];
    }"""
    page.goto(http_url(server_url))
    for segments in meeting, lecture:
        expected = [render(segments, form, origin) for form in ("srt", "vtt", "md", "csv")]
        assert page.evaluate(in_the_page, [json.loads(render(segments, "json"))["segments"], origin]) == expected
