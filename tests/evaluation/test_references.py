import pytest

from whisper_live.errors import OptionError
from whisper_live.evaluation import diff_of
from whisper_live.evaluation.references import pair, read_reference
from whisper_live.evaluation.terms import missed_terms

SPOKEN = "Is the café open? It isn't, but ours is."
CUES = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:02,500 --> 00:00:04,000\n{}\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Is the café\r\nopen? It isn’t,\r\n\r\nbut ours is.".encode(encoding))
        for encoding in ("utf-8-sig", "utf-16", "windows-1252")
    ]
    + [
        (name, text.encode())
        for name, text in [
            ("a.txt", "Agent: Is the café open?\nDr. Ada Byron: It isn't, [laughs] but ours is."),
            ("a.txt", "**agent:** Is the café open?\ncaller: It isn't, but ours is."),
            ("a.txt", "Speaker 1: Is the café open?\nIt isn't, but ours is."),
            ("a.txt", "[00:00:01.000 --> 00:00:02.000] Ada: Is the café open?\n[00:02.5] Bo: It isn't, but ours is."),
            ("a.txt", "Ada [00:01]: Is the café open?\n\nBo (00:03):\nIt isn't, but ours is."),
            ("a.txt", "Ada Byron  0:01\nIs the café open?\n\nBo  0:03\nIt isn't, but ours is."),
            ("a.txt", "0:01\nIs the café open?\n0:03\nIt isn't, but ours is."),
            ("a.txt", "# A call\n\n| Time | **Speaker** | Text |\n|---|---|---|\n| 0:01 | Ada | Is the café open? |\n"
                      "| 0:03 | Bo | It isn't, but ours is. |"),
            ("a.txt", "Text\tSpeaker\nIs the café open?\tAda\n\"It isn't\", but ours is.\tBo"),
            ("a.txt", 'start,end,speaker,text\n1,2,"Room, Ada",Is the café open?\n2,4,,It isn\'t, but ours is.'),
            ("a.txt", CUES.format("Is the café open?", "It isn't, but ours is.")),
            ("a.SRT", CUES.format("- ADA: <i>Is the café</i>\nopen?", "- BO: It isn't,\n(sighs) but ours is. ♪")),
            ("a.srt", "0:0:1,0 --> 0:0:3,0\nIs the\n\n0:0:2,0 --> 0:0:4,0\ncafé open? It\n\n"
                      "0:0:3,0 --> 0:0:5,0\nisn't, but ours is."),
            ("a.vtt", "WEBVTT\n\nNOTE x\n\n" + CUES.format("<v Ada>Is the café open?", "It isn&#39;t, but ours is.")),
        ]
    ],
)  # fmt: skip
def test_a_transcript_as_people_save_it_has_only_the_spoken_words(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert list(diff_of(read_reference(tmp_path / name, print), SPOKEN).differences()) == []


@pytest.mark.parametrize(
    "text",
    [
        "Remember: we close early.",
        "Text, call or write.\nAny time, Ada.",
        "10:30 suits me.\nAnd you?",
        "He said:\nno.\nShe said:\nyes.",
        "他说：不。\n好。\n她说：是。\n走吧。",
    ],
)
def test_speech_is_not_taken_for_a_label_or_a_time(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert read_reference(tmp_path / "a.txt", pytest.fail) == text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.txt", rb"{\rtf1 Hello}", "not plain text"), ("a.srt", b"1\n00:00:01 -> 2:00,0\nHello", "line 2")],
)
def test_a_transcript_that_cannot_be_read_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OptionError, match=f"{name}.*{cause}"):
        read_reference(tmp_path / name, print)


@pytest.mark.parametrize(
    ("names", "language", "chosen", "warning"),
    [
        ("talk.srt talk.txt talk.de.txt", None, "talk.txt", ""),
        ("TALK.VTT", None, "TALK.VTT", ""),
        ("talk.txt talk.mp4.txt", None, "talk.mp4.txt", ""),
        ("talk.txt.txt", None, "talk.txt.txt", ""),
        ("talk.en-US.vtt", None, "talk.en-US.vtt", ""),
        ("talk.de.srt talk.en.srt", "en", "talk.en.srt", ""),
        ("talk.de.srt talk.en.srt", None, None, "several languages"),
        ("talk.de.srt talk.notes.txt talk2.txt", "en", None, "no transcript"),
    ],
)
def test_a_recording_gets_the_transcript_of_its_name(tmp_path, names, language, chosen, warning):
    for name in names.split():
        (tmp_path / name).touch()
    pairs = pair([tmp_path / "talk.mp4"], language, (warnings := []).append)
    assert [path.name for path in pairs.values()] == [chosen] * bool(chosen)
    assert [warning in each for each in warnings] == [True] * bool(warning)


def test_two_copies_of_a_recording_count_once(tmp_path):
    (tmp_path / "talk.txt").touch()
    assert len(pair([tmp_path / "talk.mp4", tmp_path / "talk.wav"], None, (warnings := []).append)) == 1
    assert "talk.wav is left out" in warnings[0]


@pytest.mark.parametrize(
    ("language", "reference", "text", "terms"),
    [
        (
            "en",
            "Kubectl is slow, so I asked Siobhan’s team. Run kubectl on the GPT-4 node, for twenty-five minutes. "
            "Afterwards the cat sat in Llandudno.",
            "Cube cuddle is slow, so I asked Shivon's team. Run cube control on a GPD4 note, for 29 minutes. "
            "Afterwards the cat sat in",
            [("kubectl", 2, 2), ("Siobhan", 1, 1), ("GPT-4", 1, 1)],
        ),
        ("en", "THE HYPOTENUSE IS LONG", "The high potty news is wrong.", [("hypotenuse", 1, 1)]),
        ("ja", "今日はクバネティスを使います。", "今日はクバネテスを使います。", [("クバネティス", 1, 1)]),
        ("ja", "今日はクバネティスを使います。", "今日はを使います。", []),
    ],
)
def test_missed_terms_are_names_and_rare_words_in_their_own_spelling(language, reference, text, terms):
    found = missed_terms([(reference, [diff_of(reference, text, language)])])
    assert [(each.term, each.missed, each.spoken) for each in found] == terms
