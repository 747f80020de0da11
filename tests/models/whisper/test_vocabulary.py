from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

PIECES = [*" \n\t\u00a0'.-_7éß🙂", "  ", "'s", "'ll", "42", "the", "да", "你好", "कि"]


def test_a_text_has_the_same_tokens_word_by_word_as_whole(tiny_vocabulary):
    tokenizer = Tokenizer.from_file(str(tiny_vocabulary.file))

    @settings(derandomize=True, max_examples=500, deadline=None, database=None)
    @given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
    @example(" It's 3.50,  isn't it?\n  Yes ")
    def check(text):
        assert list(tiny_vocabulary.encode(text)) == tokenizer.encode(text, add_special_tokens=False).ids

    check()
