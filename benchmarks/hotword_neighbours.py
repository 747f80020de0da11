"""How many words a list of 500 hotwords mends, and how many it spoils, where its terms resemble ordinary words.

    pip install wordfreq
    python -m benchmarks.hotword_neighbours FOLDER --prefix read

The list has the rare words of the transcripts, and other rare English words drawn at random. FOLDER (see
benchmarks/corpus.py) is transcribed as files, with the list and without. A word of a transcript is mended if only the
text with the list has it right, and spoiled if only the other has.
"""

import argparse
import json
import random
import re

import jiwer
from wordfreq import top_n_list, zipf_frequency

import whisper_live
from benchmarks import corpus
from benchmarks.support import error_rate
from tests.harness import words

LIST_TERMS = 500
RARE_ZIPF = 3.3
"""A rare word comes less than twice in a million words."""


def is_rare(word):
    return word.isascii() and word.isalpha() and len(word) >= 5 and zipf_frequency(word, "en") < RARE_ZIPF


def right_words(speech, texts):
    """The words of the transcripts that the texts have right, each with its recording and its position."""
    output = jiwer.process_words([" ".join(words(one.text)) for one in speech], [" ".join(words(t)) for t in texts])
    return {
        (index, at, reference[at])
        for index, (reference, chunks) in enumerate(zip(output.references, output.alignments, strict=True))
        for chunk in chunks
        if chunk.type == "equal"
        for at in range(chunk.ref_start_idx, chunk.ref_end_idx)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()

    speech = corpus.recordings(arguments.folder, arguments.prefix)
    spoken = {word for one in speech for word in re.findall(r"[a-z']+", one.text.lower())}
    rare = sorted(filter(is_rare, spoken))[:LIST_TERMS]
    others = [word for word in top_n_list("en", 70_000) if is_rare(word) and word not in spoken]
    hotwords = sorted(rare + random.Random(arguments.prefix).sample(others, LIST_TERMS - len(rare)))
    with whisper_live.Model(arguments.model, threads=arguments.threads) as model:
        plain, listed = (
            [model.transcribe(one.audio, language="en", hotwords=terms).text for one in speech]
            for terms in (None, hotwords)
        )
    before, after = right_words(speech, plain), right_words(speech, listed)
    figures = {"wer_%_without": error_rate(speech, plain), "wer_%_with": error_rate(speech, listed)}
    print(
        json.dumps(figures | {"mended": len(after - before), "spoiled": [word for *_, word in sorted(before - after)]})
    )


if __name__ == "__main__":
    main()
