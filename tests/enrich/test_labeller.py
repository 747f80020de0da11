"""The logic of speaker labels, with made-up voices: clustering, splitting, waiting, the state and the formats."""

import asyncio
import json
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from whisper_live.audio import to_samples
from whisper_live.client import Segment as Timed
from whisper_live.client import render
from whisper_live.enrich.speakers import labeller
from whisper_live.enrich.speakers.clustering import Voiceprint, cluster
from whisper_live.enrich.speakers.labeller import Labeller
from whisper_live.enrich.speakers.options import SavedSpeakers, SpeakerOptions, pack_state, unpack_state
from whisper_live.enrich.speakers.roster import Roster
from whisper_live.enrich.speakers.steps import StepCutter, Voice
from whisper_live.protocols.base import ConnectionInfo
from whisper_live.protocols.whisperlive import WhisperLive
from whisper_live.recognition.requests import Word
from whisper_live.session.events import Final, Notice, Partial, Segment, SpeakerState, TurnEnded
from whisper_live.session.options import SessionOptions

PEOPLE = np.random.default_rng(0).normal(size=(8, 192))


def voice(person, start_s, end_s, narrowband=False):
    """As noisy as a real embedding of this duration."""
    seconds = end_s - start_s
    noise = np.random.default_rng(to_samples(start_s) + 1).normal(size=192) * np.sqrt(1.5 / seconds)
    vector = (PEOPLE[person] if isinstance(person, int) else person) + noise
    vector = (vector / np.linalg.norm(vector) * seconds).astype(np.float32)
    return Voice(((to_samples(start_s), to_samples(end_s)),), Voiceprint(vector, seconds, seconds * narrowband))


def said(text, start_s, word_s=0.5):
    words = tuple(
        Word(" " + word, to_samples(start_s + at * word_s), to_samples(start_s + (at + 1) * word_s), 1.0)
        for at, word in enumerate(text.split())
    )
    return Segment(words[0].start_sample, words[-1].end_sample, " " + text, "en", words)


def new_roster(most=10):
    return Roster({}, 0, SpeakerOptions().threshold, most)


def test_a_long_recording_has_as_many_clusters_as_people():
    people = np.random.default_rng(1).integers(5, size=700).tolist()
    prints = [voice(person, 3 * at, 3 * at + 0.4 + at % 3).voiceprint for at, person in enumerate(people)]
    assert sorted([*{people[at] for at in group}] for group in cluster(prints, 0, 0.55, 10)) == [
        [0],
        [1],
        [2],
        [3],
        [4],
    ]
    assert len(cluster(prints, 0, 0.55, 3)) == 3


def test_two_known_speakers_stay_apart_however_alike_they_are():
    groups = cluster([voice(0, at, at + 9).voiceprint for at in (0, 10, 20)], 2, 0.55, 1)
    assert [group[0] for group in groups] == [0, 1]


@pytest.mark.parametrize(("narrowband", "count"), [(False, 1), (True, 2)])
def test_similar_voices_are_two_people_on_the_telephone(narrowband, count):
    alike = [0.87 * PEOPLE[0] + 0.5 * PEOPLE[other] for other in (1, 2)]
    prints = [voice(alike[at % 2], 3 * at, 3 * at + 3, narrowband).voiceprint for at in range(10)]
    assert len(cluster(prints, 0, 0.55, 10)) == count


def test_a_speaker_keeps_their_label_through_a_long_absence():
    roster, people = new_roster(), [0, 1, *[2, 3] * 32, 1, 0]
    labels = [
        roster.label([voice(person, 3 * at, 3 * at + 2)], [said("a b c d", 3 * at)])[0][0].speaker
        for at, person in enumerate(people)
    ]
    assert labels == [f"SPEAKER_0{person}" for person in people]


def test_a_segment_is_split_at_the_sentence_end_that_is_near_the_change():
    segment = replace(said("Is that so? It is so.", 10), start_sample=to_samples(9.9), end_sample=to_samples(13.2))
    [parts] = new_roster().label([voice(0, 8, 11.8), voice(1, 11.8, 15)], [segment])
    assert [(part.speaker, part.text, part.start_sample / 16_000, part.end_sample / 16_000) for part in parts] == [
        ("SPEAKER_00", " Is that so?", 9.9, 11.5),
        ("SPEAKER_01", " It is so.", 11.5, 13.2),
    ]


def test_a_voice_without_words_takes_no_number_and_words_without_a_voice_get_no_label():
    [[near], [far]] = new_roster().label([voice(0, 0, 3), voice(1, 10, 13)], [said("a b", 10), said("c", 30)])
    assert (near.speaker, far.speaker) == ("SPEAKER_00", None)


def test_steps_do_not_depend_on_the_size_of_messages():
    audio = np.arange(400 * 512, dtype=np.float32)
    scores = np.repeat(np.float32([0, 1, 0, 1]), [50, 150, 100, 100])

    def steps(size):
        cutter = StepCutter(1000)
        found = [
            step
            for at in range(0, len(audio), size)
            for step in cutter.push(audio[at : at + size], scores[at // 512 : (at + size) // 512])
        ]
        return [(step.start_sample, step.end_sample, step.window[0], step.window[-1]) for step in found + cutter.cut()]

    assert steps(700) == steps(len(audio))
    assert [last + 1001 - end for _, end, _, last in steps(700)] == [0] * 4


class SlowAnalyser:
    """Finds one voice in each step, once it is allowed to."""

    fingerprint, embedding_size = "made up", 192

    def __init__(self):
        self.allowed = asyncio.Event()

    def load(self):
        (loaded := Future()).set_result(self)
        return loaded

    async def run(self, work, live):
        await self.allowed.wait()
        return [voice(0, 0, 2)]


async def session(*batches):
    for batch in batches:
        yield batch
    await asyncio.Event().wait()


def started(analyser, *batches, **options):
    each = Labeller(analyser, SpeakerOptions(**options), [], 0)
    each.follow(session(*batches), SessionOptions(), keeps_words=True)
    each.hear(np.zeros(64 * 512, np.float32), np.ones(64, np.float32))
    return each


async def test_text_never_waits_for_its_label(monkeypatch):
    monkeypatch.setattr(labeller, "MAX_WAIT_S", 60)
    first, second = said("Good morning.", 0), said("How are", 1.2)
    analyser = SlowAnalyser()
    each = started(analyser, [Final(first, 17_000), TurnEnded(17_000)], [Partial(second, 4, 4)])
    shown = [(event.segment.text, event.committed) for _ in range(2) for event in await anext(each)]
    assert shown == [(" Good morning.", 14), (" Good morning. How are", 18)]
    analyser.allowed.set()
    state, *events = await anext(each)
    assert isinstance(state, SpeakerState)
    assert events == [Final(replace(first, speaker="SPEAKER_00"), 17_000), TurnEnded(17_000), Partial(second, 4, 4)]
    each.close()


@pytest.mark.parametrize("progress", [False, True])
async def test_committed_text_stays_in_every_message_while_waiting_segments_are_completed(monkeypatch, progress):
    monkeypatch.setattr(labeller, "MAX_WAIT_S", 60)
    finals = [Final(said("Good morning.", 0, 0.3), 10_000), Final(said("Yes.", 0.8), 22_000)]
    each = started(analyser := SlowAnalyser(), [*finals, Partial(said("How are", 1.5), 4, 4)])
    protocol = WhisperLive(ConnectionInfo())
    protocol.receive(json.dumps({"language": "en", "progress": progress}))
    messages = protocol.encode(await anext(each), 0)
    analyser.allowed.set()
    messages += protocol.encode(await anext(each), 0)
    each.close()
    shown = [message["segments"] for message in messages]
    assert {"".join(one["text"][: one.get("committed")] for one in some) for some in shown} == {
        " Good morning. Yes. How"
    }
    assert {"".join(one["text"] for one in some) for some in shown} == {" Good morning. Yes. How are"}
    assert [some[-1]["start"] for some in shown] == ["0.000", "0.800", "1.500", "1.500"]
    assert [one["completed"] for one in shown[-1]] == [True, True, False]


async def test_a_label_that_comes_too_late_is_left_out_with_a_warning(monkeypatch):
    monkeypatch.setattr(labeller, "MAX_WAIT_S", 0.01)
    each = started(SlowAnalyser(), [final := Final(said("Hi.", 0, 0.01), 160)])
    events = []
    while final not in events:
        events += await anext(each)
    assert ["too late" in event.message for event in events if isinstance(event, Notice)] == [True]
    each.close()


async def test_the_state_of_another_model_gives_a_warning_and_new_numbers():
    state = pack_state(0, SavedSpeakers("another", 2, {"SPEAKER_01": voice(0, 5, 9).voiceprint}))
    (analyser := SlowAnalyser()).allowed.set()
    each, events = started(analyser, [Final(said("Hi.", 0), 8000)], saved=unpack_state(state)), []
    while not (finals := [event for event in events if isinstance(event, Final)]):
        events += await anext(each)
    assert "another speaker model" in events[0].message
    assert finals[0].segment.speaker == "SPEAKER_02"
    each.close()


def test_the_formats_name_the_speaker():
    speakers = "SPEAKER_00", "SPEAKER_00", "<i>Ada\n"
    segments = [Timed(" Hi.", 2 * at, 2 * at + 1, speaker=speaker) for at, speaker in enumerate(speakers)]
    assert render(segments, "txt") == "Speaker 1: Hi.\nHi.\n<i>Ada: Hi.\n"
    assert render(segments, "srt").splitlines()[2::4] == ["Speaker 1: Hi.", "Hi.", "<\u2060i>Ada: Hi."]
    assert render(segments, "vtt").splitlines()[3::3] == ["<v Speaker 1>Hi."] * 2 + ["<v &lt;i&gt;Ada>Hi."]
    assert render(segments, "json").count('"speaker": "SPEAKER_00"') == 2


@pytest.mark.parametrize(("most", "known", "labels"), [(None, 0, 10), (None, 24, 34), (10, 24, 34), (2, 2, 2)])
def test_known_speakers_leave_room_for_strangers_unless_the_limit_says_otherwise(most, known, labels):
    assert SpeakerOptions(most, known=tuple((str(name), b"") for name in range(known))).most_labels == labels


def test_a_short_first_sentence_shares_its_label_with_the_rest_of_its_step():
    roster = new_roster()
    ((first,),) = roster.label([voice(0, 0, 3)], [said("Good morning.", 0)])
    ((second,),) = roster.label([], [said("Here is the news.", 1)])
    assert (first.speaker, second.speaker) == ("SPEAKER_00", "SPEAKER_00")
