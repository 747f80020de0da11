"""How near `whisper-live align` puts each word's start, and whether it reports how a script differs from the speech.

    python -m benchmarks.align FOLDER --prefix read [--minutes 10] [--model base]

The folder's recordings, which need word times, are joined to one of that length. Each is a paragraph of the script.
One paragraph is left out of the script, and one that is never spoken is added.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import corpus
from whisper_live.audio import SAMPLE_RATE, to_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--minutes", type=float, default=10, help="the recordings repeat if they are shorter")
    arguments = parser.parse_args()
    *speech, unspoken = corpus.recordings(arguments.folder, arguments.prefix)
    parts, offsets = [], [0.0]
    for recording in cycle(speech):
        parts.append(recording)
        offsets.append(offsets[-1] + to_seconds(len(recording.audio)))
        if offsets[-1] >= 60 * arguments.minutes:
            break
    left_out, added_at = len(parts) // 3, 2 * len(parts) // 3
    kept = [at for at in range(len(parts)) if at != left_out]
    paragraphs = [parts[at].text for at in kept]
    paragraphs.insert(added_at, unspoken.text)
    with tempfile.TemporaryDirectory() as folder:
        audio, script, output = (Path(folder, name) for name in ("talk.flac", "script.txt", "talk.json"))
        soundfile.write(audio, np.concatenate([part.audio for part in parts]), SAMPLE_RATE)
        script.write_text("\n\n".join(paragraphs), "utf-8")
        started = time.monotonic()
        command = ["align", audio, script, "-o", output, "--model", arguments.model]
        subprocess.run([sys.executable, "-m", "whisper_live", *command], check=True)
        print(f"{offsets[-1] / 60:.1f} minutes took {time.monotonic() - started:.0f} s")
        result = json.loads(output.read_bytes())
    words = [word for segment in result["segments"] for word in segment["words"]]
    expected = [(text, offsets[at] + start) for at in kept for text, start, _ in parts[at].words]
    assert [word["word"].strip() for word in words] == [text for text, _ in expected], "the words are not the script's"
    errors = [abs(word["start"] - start) for word, (_, start) in zip(words, expected, strict=True)]
    print(f"{len(words)} word starts: median {np.median(errors):.3f} s, p95 {np.percentile(errors, 95):.3f} s")
    print(f"Left out of the script: {offsets[left_out]:.1f} to {offsets[left_out + 1]:.1f} s")
    print(f"Added to the script: line {2 * added_at + 1}, {len(unspoken.text.split())} words")
    for each in result["differences"]:
        place = f"{each['start']:.1f} to {each['end']:.1f} s, line {each['line']}"
        print(f"Reported: {each['kind']}, {place}, {len(each['text'].split())} words")


if __name__ == "__main__":
    main()
