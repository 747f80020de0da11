import itertools
import random

import jiwer
import numpy as np
import pytest

from tests.support import recordings, words
from whisper_live.evaluation import diff_of, error_rate, interval, p_value
from whisper_live.evaluation.chance import corrected


def spoiled(text, seed):
    """The text in ordinary case, with about a tenth of its words dropped, doubled or changed."""
    choose = random.Random(seed).choices
    return " ".join(choose([word, "", f"{word} {word}", "Mr. 21"], [27, 1, 1, 1])[0] for word in text.lower().split())


def test_real_transcripts_score_as_in_jiwer_with_whispers_normaliser():
    references = [speech.text for speech in recordings("read")]
    texts = [spoiled(reference, seed) for seed, reference in enumerate(references)]
    expected = jiwer.wer(*([" ".join(words(text)) for text in side] for side in (references, texts)))
    assert 0.05 < expected < 0.2
    assert error_rate(map(diff_of, references, texts)) == pytest.approx(100 * expected)


@pytest.mark.parametrize(
    ("reference", "text", "language", "unit", "errors", "length"),
    [
        ("Mr. Grey won’t pay twenty-one dollars.", "mister gray will not pay $21", "en", "word", 0, 6),
        ("A hy\u00adphen\u00a0and an \ufb01ne\r\nday", "a hyphen and a fine day", "en", "word", 1, 6),
        ("Scho\u0308n, gru\u0308ßen Sie!", "schon grüßen sie", "de", "word", 1, 3),
        ("İstanbul", "istanbul", "tr", "word", 0, 1),
        ("किताब पढ़ो", "कुताब पढ़ो", "hi", "word", 1, 2),
        ("كَتَبَ الدرس", "كتب الدرس", "ar", "word", 0, 2),
        ("今天，天气很好。", "今天 天器很好", "zh", "character", 1, 6),
        ("GPSを使います", "ＧＰＳを使いました", None, "character", 2, 8),
        ("กินข้าว", "กิน ขาว", "th", "character", 1, 7),
        ("", "Thank you.", "en", "word", 2, 0),
    ],
)
def test_only_real_differences_count(reference, text, language, unit, errors, length):
    diff = diff_of(reference, text, language)
    assert (diff.unit, diff.errors, len(diff.reference)) == (unit, errors, length)


def test_neighbouring_errors_are_one_difference():
    diff = diff_of("we met at the old town hall in the rain", "so we met at the alton hall in the")
    assert list(diff.differences()) == [
        ("", "", "so", "we met at"),
        ("met at the", "old town", "alton", "hall in the"),
        ("hall in the", "rain", "", ""),
    ]


def with_errors(counts, length=100):
    return [diff_of("cat " * length, "dog " * count + "cat " * (length - count), "de") for count in counts]


def test_the_p_value_is_that_of_trying_every_exchange():
    first, second = [3, 9, 4, 6, 20, 5, 7, 2, 8, 6], [2, 7, 5, 3, 17, 5, 8, 1, 4, 5]
    differences = np.subtract(first, second)
    sums = np.array(list(itertools.product([1, -1], repeat=10))) @ differences
    exact = np.mean(abs(sums) >= differences.sum())
    assert p_value(with_errors(first), with_errors(second)) == pytest.approx(exact, abs=0.01)


def test_a_steady_gain_counts_though_the_intervals_overlap_and_one_bad_file_does_not():
    counts = [1, 30, 4, 12, 25, 2, 8, 40, 3, 15, 6, 20]
    base, worse = with_errors(counts), with_errors([count + 1 for count in counts])
    assert interval(base)[1] > error_rate(worse)
    assert p_value(base, worse) < 0.01
    assert p_value(base, with_errors([90, *counts[1:]])) == p_value(base, base) == 1


def test_an_interval_is_wider_where_the_errors_gather_in_few_recordings():
    (low, high), (wide_low, wide_high) = interval(with_errors([4, 6] * 5)), interval(with_errors([0, 0, 0, 0, 25] * 2))
    assert wide_low < 1 < 4 < low < 5 < high < 6 < 10 < wide_high


def test_one_recording_is_judged_by_its_passages():
    reference = "cat " * 1000
    often, never = [diff_of(reference, ("cat " * 9 + "dog ") * 100, "de")], [diff_of(reference, reference, "de")]
    assert p_value(often, never) < 0.01
    assert interval(often) == pytest.approx((10, 10), abs=0.5)
    assert interval(never) == pytest.approx((0, 0.3), abs=0.01)
    assert interval([diff_of("yes", "no")]) is None


def test_several_comparisons_are_corrected():
    assert corrected([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
