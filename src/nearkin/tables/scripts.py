"""Counts words in any script, including those that put no spaces between words."""

import re

# Thai and Lao, Tibetan, Myanmar, Khmer, kana, and Han with its extensions.
UNSPACED_CHARACTER = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U000323af]"
)
_UNSPACED_WORD_LENGTH = 2


def estimate_word_count(text: str) -> float:
    """Numbers and codes that begin with a digit are not words."""
    remainder, unspaced_count = UNSPACED_CHARACTER.subn("", text)
    spaced_count = sum(not word[0].isdigit() for word in remainder.split())
    return spaced_count + unspaced_count / _UNSPACED_WORD_LENGTH
