"""The page's connection: what it shows after an interruption, and how it joins the texts of two connections."""

import json
import random

from playwright.sync_api import expect

from tests.page.user import FED_MICROPHONE, Script, segment
from tests.servers import http_url
from whisper_live.protocols.splice import Splice
from whisper_live.transcripts import Partial, Segment, Word

RUN_SPLICES = """async (cases) => {
    const { Splice } = await import("./client.js");
    return JSON.parse(cases).map(([shown, ...heard]) => {
        const splice = new Splice(shown);
        const results = heard.map((one) => (one.completed ? splice.final(one) : splice.partial(one)));
        results.push(splice.unconfirmedFinals());
        return results.map((one) => one.map?.(({ text, speaker }) => [text, speaker]) ?? [one.text, one.committed]);
    });
}"""


def test_committed_words_outlast_a_resume_and_a_change_of_language(page, server_url):
    page.add_init_script(FED_MICROPHONE)
    script, lines, partial = Script(page, server_url), page.locator("#lines p"), page.locator("#partial p")
    uid = script.accept(1)["uid"]
    page.evaluate("feed(9, 100)")
    script.send(segments=[segment(" A farmer watched it", 0, 2, committed=17)], final_until="0")
    script.close(1012)
    assert script.accept(2)["uid"] == uid
    script.send(segments=[segment(" The former", 0, 1, committed=0)], final_until="0")
    script.send(segments=[segment(" The former watch it go", 0, 3, committed=0)], final_until="0")
    expect(partial).to_have_text(" A farmer watched it go")
    script.send(segments=[segment(" The former watch it go by.", 0, 3)], final_until="3")
    script.send(segments=[segment(" Air sword as boat", 3, 5, committed=13)], final_until="3")
    expect(partial).to_contain_text("boat")

    page.get_by_role("combobox", name="Language").select_option("German")
    assert script.accept(3)["time_offset"] == 3
    for german in segment(" Er sah das Boot", 3, 5, committed=0), segment(" Er sah das Boot.", 3, 5):
        script.send(segments=[german | {"language": "de"}], final_until="3")
    script.send(segments=[segment(" Ja so", 6, 7, committed=3)], final_until="6")
    script.close(1012)
    script.accept(4)
    script.send(final_until="8")  # This server hears no speech there.
    expect(lines).to_have_text(["A farmer watched it go by.", "Air sword as Er sah das Boot.", "Ja"])


def test_a_change_that_the_server_refuses_does_not_end_the_talk(page, server_url):
    page.add_init_script(FED_MICROPHONE)
    script = Script(page, server_url)
    script.accept(1)
    expect(page.get_by_role("status")).to_have_text("Listening")
    page.get_by_role("switch", name="Translate").check()
    assert script.hello(2)["task"] == "translate"
    script.send(status="ERROR", message="This model cannot translate")
    script.close(1008)
    assert script.accept(3)["task"] == "transcribe"
    expect(page.get_by_role("alert")).to_have_text("The earlier options stay in use. This model cannot translate")
    expect(page.get_by_role("status")).to_have_text("Listening")


def test_a_backlog_shows_as_catching_up_and_leaves_no_old_lag(page, server_url):
    page.add_init_script(FED_MICROPHONE)
    page.clock.install()
    script, status, lag = Script(page, server_url, may_freeze=True), page.get_by_role("status"), page.locator("#lag")
    script.accept(1)
    page.evaluate("feed(40, 100)")
    script.send(status="WAIT", message=0.5)
    script.close(1013)
    expect(page.get_by_role("alert")).to_have_text("scripted")  # It is the server's reason.
    script.accept(2)
    expect(status).to_have_text("Catching up")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.clock.run_for(7000)
    assert (status.text_content(), lag.text_content()) == ("Catching up", "40.0 s")
    for end in 10, 20, 30:
        script.send(segments=[segment(" So", end - 1, end, committed=0)], final_until="0")
    expect(lag).to_have_text("10.0 s")
    script.send(segments=[segment(" So", 39, 39.75, committed=0)], final_until="39")
    expect(lag).to_have_text("0.25 s")
    expect(status).to_have_text("Listening")


def test_the_page_joins_texts_as_the_python_client_does(page, server_url):
    vocabularies = {
        "en": [" the", " The", " a", " boat", " boats", " go", " going,", " it's", " 😀", " 42."],
        "de": [" das", " Boot", " fährt", " so,", " the"],
        "hi": [" आज", " मौसम", " अच्छा", " है,", " हैं।"],
        "ja": ["今日", "は", "天気", "が", "いい", "。", "「桜"],
    }
    generator, cases, expected = random.Random(0), [], []

    def draw(language, base, completed):
        choices = vocabularies[language]
        texts = [text if generator.random() < 0.7 else generator.choice(choices) for text in base]
        texts = texts[generator.randrange(2) : generator.randint(2, 9)]
        words = [Word(text, at, at + 1) for at, text in enumerate(texts) if completed and len(cases) % 2]
        committed = len("".join(texts[: generator.randint(0, len(texts))]))
        speaker = generator.choice("AB") if completed else None
        drawn = Segment("".join(texts), 0, len(texts), tuple(words), language, speaker=speaker)
        return Partial(drawn, committed, committed), completed

    def fields(partial, completed):
        words = [{"word": word.text, "start": word.start, "end": word.end} for word in partial.segment.words]
        rest = {"language": partial.segment.language, "committed": partial.committed, "words": words}
        rest["speaker"] = partial.segment.speaker
        return {"text": partial.segment.text, "start": 0, "end": partial.segment.end, "completed": completed, **rest}

    while len(cases) < 500:
        language = generator.choice(list(vocabularies))
        base = generator.choices(vocabularies[language], k=9)
        if not (shown := draw(language, base, False))[0].committed:
            continue
        if generator.random() < 0.2:
            language, base = "de", generator.choices(vocabularies["de"], k=9)
        heard = [draw(language, base, completed) for completed in (False, False, True, False, True, True)]
        splice, results = Splice(shown[0]), []
        for new, completed in heard:
            if completed:
                results.append([[final.text, final.speaker] for final in splice.final(new.segment)])
            else:
                results.append([(partial := splice.partial(new)).segment.text, partial.committed])
        cases.append([fields(*each) for each in (shown, *heard)])
        expected.append([*results, [[final.text, final.speaker] for final in splice.unconfirmed_finals(False)]])
    page.goto(http_url(server_url))
    assert page.evaluate(RUN_SPLICES, json.dumps(cases)) == expected
