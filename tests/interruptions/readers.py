"""What each reader was shown, and the rules that it is judged by."""

import difflib
import json
import re
from itertools import pairwise

from tests.interruptions.speech import REDACTED, WORD, begins_phrase, is_card_group, is_rare

WORD_WITH_MARKS = re.compile(f"({WORD.pattern})([,.、。]*)")

# These scripts call `report`, which is a reader's `show`, whenever the text on a page changes.
WATCH_LINES = """() => {
    const own = (p) => [...p.childNodes].filter((node) => node.nodeName !== "B" && !node.matches?.(".tentative"));
    const committed = (p) => own(p).map((node) => node.textContent).join("");
    const tentative = (p) => p.querySelector(".tentative")?.textContent ?? "";
    const speaker = (p) => (p.querySelector("b") ?? p.closest(".line")?.querySelector(".speaker"))?.textContent;
    const observer = new MutationObserver(() => report(
        [...document.querySelectorAll("#lines p")].map(committed),
        [...document.querySelectorAll("#partial p")].map((p) => [committed(p), tentative(p)]),
        [...document.querySelectorAll("#lines p")].map(speaker),
    ));
    observer.observe(document.querySelector("#scroller"), { childList: true, characterData: true, subtree: true });
}"""
WATCH_OVERLAY = """() => {
    const lines = new Set();  // Those that have rolled off the screen keep their text.
    new MutationObserver((changes) => {
        for (const { addedNodes } of changes) for (const node of addedNodes) if (node.nodeName === "P") lines.add(node);
        report([...lines].map((line) => line.textContent), []);
    }).observe(document.querySelector("#overlay"), { childList: true, characterData: true, subtree: true });
}"""


class Reader:
    """One place where a person or a program reads the text."""

    def __init__(self, name, *, translated=False, by_segment=False):
        """`by_segment` says that each of its lines is a whole segment, so that no phrase can hide in one."""
        self.name, self.translated, self.by_segment = name, translated, by_segment
        self.lines, self.speakers = [], []
        self.history = []
        """All that it has shown: its lines, and each partial as the committed part and the rest."""

    def show(self, lines, partials=(), speakers=()):
        """`speakers` has a label or None for each line."""
        self.lines, self.speakers = list(lines), list(speakers)
        self.history.append((self.lines, list(partials)))

    def show_file(self, path):
        content = path.read_text() if path.exists() else ""
        if path.suffix == ".json" and content:
            return self.show(segment["text"] for segment in json.loads(content)["segments"])
        return self.show(without_labels(re.sub(r"(?m)^WEBVTT|^(\d+\n)?.* --> .*|<v .*?>", "", content)).splitlines())


def without_labels(text):
    return re.sub(r"(Speaker|Channel) \d+", "", text)


class Judge:
    """Compares readers with a script. With separate channels, each rule holds for each channel."""

    def __init__(self, scenario, lexicon, script):
        self._scenario, self._lexicon = scenario, lexicon
        self._voices = {said.index: said.voice for said in script}
        self._channels = {said.index: said.voice if scenario.channels == "separate" else 0 for said in script}

    def indices(self, *texts):
        return [index for text in texts for word in WORD.findall(text) for index in self._lexicon.read(word)]

    def wanted(self, spoken):
        return [said.index for said in spoken if not (self._scenario.redaction and is_card_group(said.index))]

    def faults(self, reader, spoken):
        """Yield a sentence for each rule that the reader breaks, once `spoken` is all that was said."""
        for rule in self._each_word_once, self._committed_text_stays, self._options_hold, self._labels_stay:
            for fault in rule(reader, spoken):
                yield f"{reader.name}: {fault}"

    def _each_word_once(self, reader, spoken):
        for channel in 0, 1:
            wanted, got = (
                [self._spelling(index) for index in indices if self._channels.get(index, 0) == channel]
                for indices in (self.wanted(spoken), self.indices(*reader.lines))
            )
            for kind, a, b, c, d in difflib.SequenceMatcher(None, wanted, got, autojunk=False).get_opcodes():
                if kind != "equal":
                    yield f"has {got[c:d]} in place of {wanted[a:b]}, after {a} of {len(wanted)} words"

    def _committed_text_stays(self, reader, spoken):
        """A final replaces its partial, so where a partial becomes several, the rest is gone until the next event."""
        promised, line_count = ["", ""], 0
        for lines, partials in reader.history:
            for channel, text in enumerate(self._by_channel(*lines, *(committed for committed, _ in partials))):
                if text.startswith(before := promised[channel]):
                    promised[channel] = text
                elif not (len(lines) > line_count and before.startswith(text)):
                    yield f"committed {before[-60:]!r}, and then showed {text[max(0, len(before) - 60) :][:90]!r}"
                    return
            line_count = len(lines)

    def _options_hold(self, reader, spoken):
        scenario, words = self._scenario, WORD.findall(" ".join(reader.lines))
        shown = {text for lines, partials in reader.history for text in (*lines, *map("".join, partials))}
        if scenario.redaction and (digits := sorted(text for text in shown if re.search(r"\d{3}", text))):
            yield f"showed a card's digits in {digits[0]!r}"
        if scenario.hotwords:
            plain = [
                word for word in words if is_rare(self._lexicon.indices.get(word.lower(), 0)) and not word.isupper()
            ]
            if plain:
                yield f"has {plain} without the hotwords' spelling"
        if scenario.replacement and reader.by_segment:
            for line in reader.lines:
                indices = [self._lexicon.indices.get(word.lower(), 0) for word in WORD.findall(line)]
                if any(begins_phrase(first) and second == first + 1 for first, second in pairwise(indices)):
                    yield f"has a phrase that was not replaced in {line!r}"
        if reader.translated and reader.by_segment:
            yield from (f"has {line!r} untranslated" for line in reader.lines if self.indices(line) and "«" not in line)

    def _labels_stay(self, reader, spoken):
        """Each voice has one label, which the other lacks. The words at a line's edges may be the other's."""
        pairs = {}
        for line, label in zip(reader.lines, reader.speakers, strict=False):
            for index in self.indices(line)[1:-2] if label else ():
                pairs.setdefault((self._voices.get(index), label), line)
        voices, labels = {voice for voice, _ in pairs}, {label for _, label in pairs}
        if len(pairs) > len(voices) or len(pairs) > len(labels):
            yield f"labels the voices as {pairs}"
        asked = self._scenario.speakers and "change" not in self._scenario.interruptions
        if asked and (lines := [line for line, label in zip(reader.lines, reader.speakers, strict=False) if not label]):
            yield f"has no speaker's label for {lines[0]!r}"

    def _by_channel(self, *texts):
        """The words of each channel with their punctuation. A mark of redaction does not show whose it is."""
        channels = ["", ""]
        for text in texts:
            for word, marks in WORD_WITH_MARKS.findall(text):
                if word != REDACTED:
                    channels[self._channels.get(self._lexicon.read(word)[0], 0)] += f" {word}{marks}"
        return channels

    def _spelling(self, index):
        return self._lexicon.spellings[self._scenario.language][index].strip() if isinstance(index, int) else index
