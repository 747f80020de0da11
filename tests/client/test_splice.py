"""What the client makes of a new connection that hears the same audio differently."""

import random
import re
from itertools import pairwise

import pytest

from tests.client.scripted import counting, segment
from whisper_live.client import Final, Options, Partial
from whisper_live.client.resume import ReplayBuffer


def assert_committed_text_stays(events):
    """With speakers, several finals may complete one partial."""
    committed = ""
    for event in (event for event in events if isinstance(event, Partial | Final)):
        text = event.segment.text
        assert text.startswith(committed) or (event.segment.speaker and committed.startswith(text)), event
        if isinstance(event, Partial):
            assert len(committed) <= event.committed <= event.settled <= len(text), event
        committed = text[: event.committed] if isinstance(event, Partial) else committed[len(text) :]


def timed(texts, start, **more):
    """A final whose words take a second each."""
    words = [{"word": text, "start": at, "end": at + 1, "probability": 1} for at, text in enumerate(texts, start)]
    return segment("".join(texts), start, start + len(texts), words=words, **more)


def guess(committed, rest, start, end, **more):
    return segment(committed + rest, start, end, False, committed=len(committed), settled=len(committed), **more)


class Reader:
    def __init__(self, **options):
        self.buffer, self.events = ReplayBuffer(options := Options(**options)), []
        self.buffer.add(counting(60).repeat(options.channels).tobytes())
        self.reconnect()

    def reconnect(self):
        handshake = self.buffer.rewind()
        while self.buffer.next_frame():
            pass
        return handshake

    def read(self, *segments, **message):
        self.events += self.buffer.read({"segments": segments, **message})

    @property
    def finals(self):
        return [event.segment for event in self.events if isinstance(event, Final)]


@pytest.mark.parametrize(
    ("committed", "rest", "heard", "expected"),
    [
        (" A farmer", " watched", [" A farmer watched it."], " A farmer watched it."),
        (" A farmer", " watch", [" The former watched it."], " A farmer watched it."),
        (" A farmer", " watched", [" A The farmer watched it."], " A farmer watched it."),
        (" A farmer", " watched", [" Watched it."], " A farmer Watched it."),
        (" at seven", " the", [" at 7, the boat"], " at seven the boat"),
        (" at seven", " the", [" at 7."], " at seven"),
        (" No, no, no,", " that", [" No no no that is"], " No, no, no, that is"),
        (" A farmer watched it", " from", [" A farmer.", " Watched it from here."], " A farmer watched it from here."),
        (" A farmer watched it", " from", [" A farmer."], " A farmer watched it"),
        (" A farmer", " watched", [], " A farmer"),
        ("今日は、天気", "が", ["きょうは天気がいい。"], "今日は、天気がいい。"),
    ],
)
def test_committed_words_outlive_a_reconnection(committed, rest, heard, expected):
    reader, language = Reader(), "en" if committed[0] == " " else "ja"
    reader.read(guess(committed, rest, 0, 3, language=language))
    reader.reconnect()
    for at, text in enumerate(heard):
        reader.read(guess("", text[:4], 2 * at, 2 * at + 1, language=language))
        reader.read(final := segment(text, 2 * at, 2 * at + 2, language=language), final_until=final["end"])
    reader.read(final_until=9)
    assert [final.text for final in reader.finals] == [expected]
    assert_committed_text_stays(reader.events)
    assert reader.buffer.start_sample == 9 * 16_000


def test_the_turns_of_one_partial_keep_their_speakers_after_a_reconnection():
    reader, turns = Reader(speakers=True), [" The former watched it.", " Did he?", " Yes."]
    reader.read(guess(" A farmer", " watched", 0, 1))
    reader.reconnect()
    reader.read(guess("".join(turns), "", 0, 6))
    for at, text in enumerate(turns):
        reader.read(segment(text, 2 * at, 2 * at + 2, speaker=f"SPEAKER_0{at}"))
    assert [final.text for final in reader.finals] == [" A farmer watched it.", *turns[1:]]
    assert [final.speaker for final in reader.finals] == ["SPEAKER_00", "SPEAKER_01", "SPEAKER_02"]


@pytest.mark.parametrize(
    ("turns", "heard"),
    [
        ([" Did he?", " Yes, he did."], [" Did he?", " Yes, he did."]),
        ([" Did he go?", " Yes.", " At seven, then"], [" Didn't he?", " Yeah.", " At seven then"]),
        ([" It is twenty five.", " No, no, it is not"], [" It's 25.", " No no it is not"]),
        ([" Did he?", " Yes, he did."], [" Did he?", " Yes."]),
        (["行きましたか。", "はい、行きました。"], ["いきましたか?", "はい行きました。"]),
    ],
)
def test_committed_text_of_several_people_is_split_among_them_after_a_reconnection(turns, heard):
    reader, language = Reader(speakers=True, word_timestamps=True), "en" if turns[0][0] == " " else "ja"
    reader.read(guess("".join(turns), "", 0, 10 * len(turns), language=language))
    reader.reconnect()
    for at, text in enumerate(heard):
        words = re.findall(r" \S+" if language == "en" else r"\w\W*", text)
        reader.read(timed(words, 10 * at, speaker=f"SPEAKER_0{at % 2}", language=language))
    reader.read(final_until=50)
    expected = [(text, 10 * at, f"SPEAKER_0{at % 2}") for at, text in enumerate(turns)]
    assert [(final.text, final.start, final.speaker) for final in reader.finals] == expected
    for final in reader.finals:
        assert "".join(word.text for word in final.words) == final.text
        assert final.start <= final.words[0].start <= final.words[-1].end <= final.end


def test_the_end_of_a_turn_within_the_committed_text_doubles_nothing():
    reader, turns = Reader(speakers=True), [" Did he?", " Yes, he did."]
    reader.read(guess("".join(turns), "", 0, 5))
    reader.reconnect()
    for at, text in enumerate(turns):
        reader.read(segment(text, 3 * at, 3 * at + 2, speaker=f"SPEAKER_0{at}"), end_of_turn=True)
    assert [final.text for final in reader.finals] == turns


def test_commits_that_end_in_a_space_do_not_move_the_end_of_a_turn():
    reader, turns = Reader(speakers=True), ["今日は、天気 OK です。", "はい Ada さん、Ben さん。"]
    reader.read(guess("今日は天気", "", 0, 1, language="ja"))
    reader.reconnect()
    text = "".join(turns)
    for committed in (at + 1 for at, character in enumerate(text) if character == " "):
        reader.read(guess(text[:committed], text[committed:], 0, 4, language="ja"))
    for at, turn in enumerate(turns):
        reader.read(segment(turn, 2 * at, 2 * at + 2, speaker=f"SPEAKER_0{at}", language="ja"))
    assert [final.text for final in reader.finals] == ["今日は天気 OK です。", turns[1]]


@pytest.mark.parametrize("seed", range(40))
def test_any_reconnections_lose_and_double_no_word(seed):
    """Each connection spells the words in its own way, and ends its segments in other places."""
    generator, reader, count = random.Random(seed), Reader(word_timestamps=True), 30
    end = 0
    while end < count:
        start = end = round(reader.reconnect().get("time_offset", 0))
        words = [generator.choice([" w{}", " W{}", " w{},"]).format(at) for at in range(count)]
        while end < count and generator.random() > 0.1:
            end += 1
            if end == count or generator.random() < 0.15:
                change = generator.randint(start, end - 1)
                for first, after in filter(lambda span: span[0] < span[1], [(start, change), (change, end)]):
                    reader.read(timed(words[first:after], first, speaker=generator.choice("AB")), final_until=after)
                start = end
            else:
                firm = max(start, end - 2)
                reader.read(guess("".join(words[start:firm]), "".join(words[firm:end]), start, end), final_until=start)
    assert_committed_text_stays(reader.events)
    heard = [(word.text.lower().strip(" ,"), word.start) for final in reader.finals for word in final.words]
    assert heard == [(f"w{at}", at) for at in range(count)]
    assert all(final.text == "".join(word.text for word in final.words) for final in reader.finals)
    assert all(before.end <= after.start for before, after in pairwise(reader.finals))


def test_a_channel_that_was_ahead_resumes_after_its_last_final():
    reader = Reader(channels=3, separate_channels=True)
    reader.read(segment(" One two three.", 1, 4, channel=1), final_until=1)
    handshake = reader.reconnect()
    assert (handshake["time_offset"], handshake["channel_offsets"]) == (1, [0, 4, 0])
