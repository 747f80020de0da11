"""Checks English subtitles as a broadcaster would, from the SRT files alone. Prints one JSON line.

whisper-live transcribe FOLDER --model base --language en --output_dir subtitles --format srt
python -m benchmarks.subtitles subtitles
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import av

FRAME_MS = 1000 / 24
CHARACTERS_PER_SECOND = 20
ARTICLES_AND_PREPOSITIONS = """
a an the aboard about above across after against along amid among around as at before behind below beneath beside
besides between beyond by concerning despite down during except for from in inside into like near of off on onto
opposite out outside over past per regarding round since than through throughout till to toward towards under
underneath until unto up upon via with within without
"""
"""Kept apart from the product's own list, so that a word which that lacks is counted."""


def faults(path):
    with av.open(path) as file:
        cues = [(each.pts, each.pts + each.duration, bytes(each).decode()) for each in file.demux() if each.size]
    counts = Counter(cues=len(cues))
    for (start, end, text), (next_start, *_) in zip(cues, [*cues[1:], (float("inf"),)], strict=False):
        # A line break counts as the space that it replaces.
        is_fast = 1000 * len(text) > CHARACTERS_PER_SECOND * (end - start)
        counts["gaps_under_two_frames"] += next_start - end < 2 * FRAME_MS
        counts["too_fast"] += is_fast
        counts["too_fast_with_room"] += is_fast and next_start - end >= 2 * FRAME_MS + 1
        for line in text.splitlines():
            last, listed = line.split()[-1].lower(), ARTICLES_AND_PREPOSITIONS.split()
            counts["lines"] += 1
            counts["lines_ending_in_article_or_preposition"] += last in listed
            counts["the_same_before_punctuation_too"] += last.rstrip(".,;:?!\"'") in listed
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="has .srt files")
    total = Counter()
    for path in sorted(parser.parse_args().folder.rglob("*.srt")):
        total.update(faults(path), files=1)
    if not total:
        raise SystemExit("the folder has no .srt files")
    print(json.dumps(total))


if __name__ == "__main__":
    main()
