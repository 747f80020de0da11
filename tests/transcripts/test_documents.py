"""Markdown, Word and CSV files, read back with the libraries that other programs read them with."""

import csv
import io
import time

import docx
import pytest
from markdown_it import MarkdownIt

from whisper_live.errors import OptionError
from whisper_live.transcripts import Segment, render, render_file
from whisper_live.transcripts.formats import renderer_for

ORIGIN = {"title": "Budget", "date": "2026-03-04T09:30:00+01:00"}
MEETING = [
    Segment(" Shall we start?", 1, 2, speaker="Me"),
    Segment(" Yes.", 3, 3.5, speaker="SPEAKER_00"),
    Segment(" Grüße aus Köln.", 4, 6, speaker="SPEAKER_00"),
    Segment(" One more thing.", 3700, 3702, speaker="SPEAKER_00"),
    Segment(" Thanks.", 3703, 3704, speaker="Me"),
]
PARAGRAPHS = [
    "Me (00:00:01) Shall we start?",
    "Speaker 1 (00:00:03) Yes. Grüße aus Köln.",
    "Speaker 1 (01:01:40) One more thing.",
    "Me (01:01:43) Thanks.",
]
MARKUP = "# *a* __b__ `c` <img src=x> [d](e) ![f](g) &amp; ~~h~~ \\* <http://i.example> [REDACTED] #"


def markdown_lines(segments, origin=ORIGIN):
    """The text of each block as a reader sees it, and the kinds of markup in the whole document."""
    tokens = MarkdownIt().enable("strikethrough").parse(render(segments, "md", origin))
    blocks = [token.children for token in tokens if token.type == "inline"]
    kinds = {token.type for token in [*tokens, *(child for block in blocks for child in block)]}
    return ["".join(child.content for child in block) for block in blocks], kinds


def word_paragraphs(content):
    return docx.Document(io.BytesIO(content)).paragraphs


def rows(segments, **dialect):
    return list(csv.reader(io.StringIO(render(segments, "csv").encode().decode("utf-8-sig")), **dialect))


def test_a_document_has_a_title_a_date_the_attendees_and_timed_paragraphs():
    date, attendees = "Date: 2026-03-04 09:30", "Attendees: Me, Speaker 1"
    assert markdown_lines(MEETING)[0] == ["Budget", date, attendees, *PARAGRAPHS]
    paragraphs = word_paragraphs(render_file(MEETING, "docx", ORIGIN))
    assert [each.text for each in paragraphs] == ["Budget", f"{date}\n{attendees}", *PARAGRAPHS]
    assert paragraphs[0].style.name == "Title"


def test_a_lecture_is_cut_into_paragraphs():
    lecture = [Segment(" This is one sentence of a long lecture.", at, at + 1) for at in range(100)]
    _, *paragraphs = markdown_lines(lecture, {})[0]
    assert all(len(each) < 700 for each in paragraphs)
    assert sum(each.count("lecture") for each in paragraphs) == 100
    assert len(rows(lecture)) == 1 + len(paragraphs)


def test_text_stays_text():
    segments, origin = [Segment(f" {MARKUP}\x00\uffff\ud800\n", 0, 1, speaker=MARKUP)], {"title": MARKUP}
    expected = [MARKUP, f"Attendees: {MARKUP}", f"{MARKUP} (00:00:00) {MARKUP}"]
    lines, kinds = markdown_lines(segments, origin)
    assert (lines, kinds) == (expected, markdown_lines(MEETING)[1])
    assert [each.text for each in word_paragraphs(render_file(segments, "docx", origin))] == expected


def test_a_word_document_that_was_saved_live_equals_one_that_was_written_at_once(monkeypatch):
    segments = [*MEETING, Segment(" שלום", 3705, 3706, language="he"), Segment(" עולם.", 3706, 3707, language="he")]
    live = renderer_for("docx")
    for segment in segments:
        live.add(segment)
        content = live.content(ORIGIN, will_grow=True)
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert content == render_file(segments, "docx", ORIGIN)
    is_right_to_left = ["<w:bidi/>" in each.paragraph_format.element.xml for each in word_paragraphs(content)]
    assert is_right_to_left[-2:] == [False, True]
    with pytest.raises(OptionError, match="not text"):
        render(segments, "docx")


def test_a_table_has_a_row_for_each_turn():
    assert render(MEETING, "csv").startswith("\ufeff")
    assert rows(MEETING) == [
        ["start", "end", "speaker", "text"],
        ["00:00:01.000", "00:00:02.000", "Me", "Shall we start?"],
        ["00:00:03.000", "01:01:42.000", "Speaker 1", "Yes. Grüße aus Köln. One more thing."],
        ["01:01:43.000", "01:01:44.000", "Me", "Thanks."],
    ]
    monologue = rows([Segment(" word" * 20, at, at + 1, speaker="Ada") for at in range(1000)])[1:]
    assert max(len(row[3]) for row in monologue) <= 32_767
    assert sum(row[3].count("word") for row in monologue) == 20_000


@pytest.mark.parametrize("delimiter", ",;")
def test_no_cell_becomes_a_formula(delimiter):
    texts = "=1+1", "\t+1", "\r-5 degrees", " @SUM(A1)", 'a, "b";=1+1', "＝1", "\x00=1"
    cells = [cell for text in texts for cell in rows([Segment(text, 0, 1, speaker=text)], delimiter=delimiter)[1]]
    assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@＝"))]
    assert rows([Segment(" -5 degrees", 0, 1)])[1][3] == "'-5 degrees"


@pytest.mark.parametrize("form", ["md", "csv", "json"])
@pytest.mark.parametrize(("first", "second", "joined"), [(" Come", "in.", "Come in."), ("请", "OK进。", "请OK进。")])
def test_a_corrected_text_that_lacks_its_leading_space_does_not_join_the_word_before(form, first, second, joined):
    assert joined in render([Segment(first, 0, 1), Segment(second, 1, 2)], form)
