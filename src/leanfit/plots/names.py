"""Truncation and abbreviation of long names, which keep them distinct."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count, groupby

from leanfit.fitting.display import format_cell

_WORD = re.compile(r"\d+|[A-Z]*[^\W\d_A-Z]+|[A-Z]+|.")


def truncate_name(name: object, width: int = 30) -> str:
    """Elide the middle of a long name, since names often differ only at their ends."""
    text, tail = format_cell(name), (width - 1) // 2
    return text if len(text) <= width else f"{text[: width - 1 - tail]}…{text[-tail:]}"


def shorten_names(names: Iterable[object], width: int = 30) -> list[str]:
    """Truncate `names`. If that makes two equal, elide the words that they share instead."""
    texts = [format_cell(name) for name in names]
    frequencies = Counter(word for text in set(texts) for word in set(_WORD.findall(text)))
    result = [truncate_name(text, width) for text in texts]
    for threshold in sorted(set(frequencies.values()) - {1}, reverse=True):
        if len(set(result)) == len(set(texts)):
            break
        shared = {word for word, frequency in frequencies.items() if frequency >= threshold}
        result = [
            truncate_name(_elide_words(text, shared), width) if len(text) > width else text
            for text in texts
        ]
    return result if len(set(result)) == len(set(texts)) else texts


def _elide_words(text: str, shared: set[str]) -> str:
    """Replace each long run of `shared` words and punctuation with an ellipsis."""
    runs = groupby(_WORD.findall(text), lambda word: word in shared or not word.isalnum())
    pieces = [(is_shared, "".join(words)) for is_shared, words in runs]
    return "".join("…" if is_shared and len(piece) > 5 else piece for is_shared, piece in pieces)


def abbreviate_names(names: Iterable[str]) -> dict[str, str]:
    """A distinct abbreviation of a few characters for each name."""
    names, codes = sorted(names, key=lambda name: (len(name), name)), dict[str, str]()
    for name, short_name in zip(names, shorten_names(names), strict=True):
        candidates = _generate_abbreviations(short_name)
        codes[name] = next(code for code in candidates if code not in codes.values())
    return codes


def _generate_abbreviations(name: str) -> Iterator[str]:
    """The initials and digits; then those with one more letter; then with a counter."""
    words = re.findall(r"\d+|[A-Z]?[^\W\d_A-Z]+|[A-Z]", name) or ["v"]
    initials = "".join(
        word[-4:] if word.isdigit() else word[0] for word in words[:2] + words[2:][-1:]
    )
    yield initials
    yield from (initials + letter for letter in words[-1][1:] if letter.isalpha())
    yield from (f"{initials}{suffix}" for suffix in count(2))
