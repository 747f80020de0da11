"""`transcribe --redacted_audio`: what is silenced, given made-up words, and the command with whisper-tiny."""

import subprocess
from pathlib import Path
from shutil import which

import av
import numpy as np
import pytest
import soundfile
import soxr

from tests.support import sample, silence
from whisper_live.audio.activity import STEP_S, Activity, steps
from whisper_live.cli.main import main
from whisper_live.client import Segment, Word
from whisper_live.client.redacted_audio import missed_steps, silenced_steps


def silenced(speech, *finals):
    """`speech` has the spans with sound on each channel. A final is its channel, its times, and its timed words."""
    activity = Activity()
    activity.levels = activity.probabilities = np.zeros((len(speech), round(60 / STEP_S)), np.float32)
    for channel, spans in enumerate(speech):
        for span in spans:
            activity.levels[channel, steps(*span)] = 1
    segments = [
        Segment("".join(word[0] for word in words), start, end, tuple(Word(*word) for word in words), channel=channel)
        for channel, start, end, *words in finals
    ]
    mask = silenced_steps(segments, activity)
    return lambda channel, start, end: mask[channel, steps(start, end)].mean()


@pytest.mark.parametrize("pause_s", [0, 0.15])
def test_a_last_digit_that_is_timed_half_a_second_early_is_silenced(pause_s):
    words = (" Its", 1, 1.5), (" code", 1.5, 2), (" [REDACTED]", 2, 3.5), (" I", 3.5, 3.9), (" think", 3.9, 6)
    share = silenced([[(1, 3.5), (3.5 + pause_s, 6)], []], (0, 1, 6, *words))
    assert share(0, 2, 4) == share(1, 2, 4) == 1
    assert share(0, 0, 1.5) == share(0, 5.5, 60) == 0


def test_a_lost_digit_in_the_time_of_a_neighbour_is_silenced():
    share = silenced([[(1, 6)]], (0, 1, 6, (" is", 1, 2.5), (" [REDACTED]", 2.5, 4), (" OK", 4, 6)))
    assert share(0, 1.5, 5.5) == 1


def test_a_doubtful_word_near_a_number_is_silenced():
    words = (" [REDACTED]", 1, 2), (" und", 2, 2.5), (" treißig", 2.5, 3.4, 0.3), (" bitte", 3.4, 4), (" sehr", 4, 4.6)
    share = silenced([[(1, 4.6)]], (0, 1, 4.6, *words))
    assert (share(0, 1, 3.4), share(0, 4.1, 4.6)) == (1, 0)


def test_speech_without_text_near_a_number_is_silenced_but_the_other_sides_words_stay():
    agent, caller = [(6, 8)], [(1, 2), (4, 5), (6, 8), (50, 51)]
    share = silenced([agent, caller], (1, 1, 2, (" [REDACTED]", 1, 1.5)), (0, 6, 8, (" Go on", 6, 8)))
    assert share(0, 1, 2) == share(0, 4, 5) == share(1, 4, 5) == share(1, 6, 8) == 1
    assert share(0, 6, 8) == share(1, 50, 51) == 0


@pytest.mark.parametrize(("number", "misspelled_share"), [(" Dieben", 1), (" [REDACTED]", 0)])
def test_a_doubtful_answer_to_a_request_is_silenced(number, misspelled_share):
    finals = (
        (0, 1, 2, (" Security", 1, 1.5, 0.4), (" code?", 1.5, 2)),
        (0, 3, 4, (" Sure.", 3, 4)),
        (0, 5, 6, (number, 5, 6, 0.3)),
        (0, 7, 8, (" dieben", 7, 7.5, 0.3), (" dieben", 7.5, 8)),
        (0, 9, 10, (" nuin", 9, 9.5, 0.3), (" fier", 9.5, 10, 0.3)),
        (0, 40, 41, (" Bye", 40, 41, 0.3)),
    )
    share = silenced([[final[1:3] for final in finals]], *finals)
    assert [share(0, *final[1:3]) for final in finals] == [0, 0, 1, misspelled_share, 1, 0]


@pytest.mark.parametrize(("number_s", "phrase_share"), [(9, 1), (40, 0)])
def test_a_sure_phrase_between_a_request_and_its_number_is_silenced_on_the_answering_side(number_s, phrase_share):
    asked = (0, 1, 2, (" Card", 1, 1.5), (" number?", 1.5, 2))
    phrase, reply = (1, 3, 4, (" Sank", 3, 3.5), (" zero", 3.5, 4)), (0, 6, 7, (" Go", 6, 6.5), (" on.", 6.5, 7))
    number = (1, number_s, number_s + 1, (" [REDACTED]", number_s, number_s + 1))
    share = silenced([[(1, 2), (6, 7)], [(3, 4), number[1:3]]], asked, phrase, reply, number)
    assert (share(1, 3, 4), share(0, 1, 2), share(0, 6, 7)) == (phrase_share, 0, 0)


def test_the_second_hearing_silences_digits_that_were_taken_for_words_but_not_a_price_that_was_kept():
    activity = Activity()
    activity.levels = activity.probabilities = np.zeros((1, round(20 / STEP_S)), np.float32)

    def finals(*texts):
        return [Segment(text, at, at + 2, (Word(text, at, at + 2),)) for text, at in zip(texts, (1, 6), strict=True)]

    missed = missed_steps(finals(" Thanks", " $250"), finals(" [REDACTED]", " [REDACTED]"), activity)[0]
    assert (missed[steps(1, 3)].all(), missed[steps(4, 5.4)].any(), missed[steps(6, 8)].any()) == (True, False, False)


def test_near_private_data_only_words_on_which_both_hearings_agree_stay_audible():
    activity = Activity()
    activity.levels = activity.probabilities = np.zeros((2, round(60 / STEP_S)), np.float32)

    def finals(*words):
        return [Segment(text, at, at + 1, (Word(text, at, at + 1),), channel=channel) for channel, at, text in words]

    first = finals((1, 1, " [REDACTED]"), (1, 4, " treise"), (0, 4, " Okay."), (1, 7, " Thanks"), (1, 50, " Bye"))
    again = finals((1, 4, " say"), (0, 4.2, " okay"), (1, 7, " thanks!"), (1, 10, " Thanks"), (1, 50, " Buy"))
    missed = missed_steps(first, again, activity)
    assert [missed[1, steps(at, at + 1)].mean() for at in (4, 7, 10, 50)] == [1, 0, 1, 0]
    # The other channel may have an echo of it, but keeps its own words.
    assert [missed[0, steps(at, at + 1)].mean() for at in (4, 10)] == [0, 1]


def test_a_segment_whose_words_lack_the_mark_is_silenced_whole():
    activity = Activity()
    activity.levels = activity.probabilities = np.zeros((1, 500), np.float32)
    assert silenced_steps([Segment(" It is [REDACTED]", 1, 4, (Word(" It", 1, 2),))], activity)[0, steps(1, 4)].all()


@pytest.fixture
def call(tmp_path):
    """The second channel says "at seven", and the first then tells a story."""
    train, story = sample("sentence").audio, sample("story").audio
    sides = np.hstack([silence(1), 0 * train, silence(1), story]), np.hstack([silence(1), train, silence(1), 0 * story])
    soundfile.write(tmp_path / "call.wav", soxr.resample(np.transpose(sides), 16000, 44100) + 0.002, 44100)
    return tmp_path / "call.wav"


@pytest.mark.parametrize("flags", [[], ["--separate_channels"]])
def test_the_command(call, flags, server_url, capsys):
    clean, common = call.with_name("clean.flac"), ["--url", server_url, "-l", "en"]
    redact = "--redact", "aggressive_numbers", "--redacted_audio", str(clean)
    assert main(["transcribe", str(call), *common, *redact, *flags]) == 0
    assert "[REDACTED]" in capsys.readouterr().out
    (before, _), (after, rate) = soundfile.read(call), soundfile.read(clean)
    assert (after.shape, rate) == (before.shape, 44100)
    end = np.flatnonzero(np.abs(before[:, 1]) > 0.01)[-1]
    assert not after[end - rate // 3 : end].any()
    assert np.array_equal(after[: 2 * rate], before[: 2 * rate])
    assert np.array_equal(after[end + rate :], before[end + rate :])
    assert main(["transcribe", str(clean), *common]) == 0
    text = capsys.readouterr().out
    assert "morning train" in text
    assert not {"seven", "7"} & set(text.replace(".", " ").split())


def test_a_folder(call, server_url, monkeypatch, capsys):
    monkeypatch.chdir(call.parent)
    Path("calls/may").mkdir(parents=True)
    call.rename("calls/may/call.wav")
    command = ["transcribe", "calls", "--url", server_url, "-l", "en", "--output_dir", "text"]
    command += ["--redact", "aggressive_numbers", "--redacted_audio"]
    for summary in "1 transcribed", "1 already done":
        assert main([*command, "clean"]) == 0
        assert summary in capsys.readouterr().err
    after = soundfile.read(clean := Path("clean/may/call.wav"))[0]
    assert 0.4 < (after == 0).all(axis=1).sum() / 44100 < 2
    clean.unlink()
    assert main([*command, "clean"]) == 0
    assert clean.exists()
    for folder in "calls", "calls/clean", ".":
        assert main([*command, folder]) == 1
        assert "apart from the recordings" in capsys.readouterr().err


@pytest.mark.skipif(not which("ffmpeg"), reason="no ffmpeg to make the file")
def test_tags_and_other_tracks_are_left_behind(call, server_url):
    video, clean = call.with_suffix(".mkv"), call.with_name("clean.ogg")
    tags = "-metadata", "title=card 4111", "-metadata:s:a", "comment=card 4111"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", call, "-map", "0", "-map", "0", *tags, "-c", "copy", video], check=True
    )
    assert main(["transcribe", str(video), "--url", server_url, "--redact", "pci", "--redacted_audio", str(clean)]) == 0
    assert b"card 4111" not in clean.read_bytes()
    with av.open(clean) as container:
        assert len(container.streams) == 1


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("clean.wav", "needs --redact"),
        ("call.wav --redact pci", "would overwrite the recording"),
        ("clean.mp4 --redact pci", "must end in .wav"),
        ("clean.wav --redact pci --translate", "does not go with --translate"),
        ("clean.wav --redact pci --realtime", "does not go with --realtime"),
        ("clean.wav --redact pci --replace [redacted]:***", "must not change that"),
        ("clean.wav --redact pci", "cannot"),
    ],
)
def test_no_audio_is_written_unless_it_is_sure_to_be_clean(call, flags, fault, dead_url, monkeypatch, capsys):
    monkeypatch.chdir(call.parent)
    assert main(["transcribe", "call.wav", "--url", dead_url, "--redacted_audio", *flags.split()]) == 1
    assert fault in capsys.readouterr().err
    assert list(call.parent.iterdir()) == [call]
