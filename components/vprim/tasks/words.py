"""The little English that templates and rule judges need."""

import re
from collections.abc import Sequence
from typing import Literal

Wording = Literal["full", "terse"]
"""Terse traces are markers and a few words, for models too small to spend tokens on sentences."""

_IRREGULAR = {
    **{"man": "men", "woman": "women", "person": "people", "child": "children", "foot": "feet", "tooth": "teeth"},
    **{"mouse": "mice", "goose": "geese", "knife": "knives", "leaf": "leaves", "shelf": "shelves", "calf": "calves"},
    **{"sheep": "sheep", "fish": "fish", "deer": "deer", "tomato": "tomatoes", "potato": "potatoes"},
}
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_SAME = {
    **{word: str(number) for number, word in enumerate(_NUMBERS.split())},
    **{"yes": "true", "no": "false", "grey": "gray", "big": "large", "tiny": "small", "metallic": "metal"},
    **{"shiny": "metal", "matte": "rubber", "ball": "sphere", "block": "cube"},
}
_WORD = re.compile(r"-?[0-9]++(?:[.,][0-9]++)*+|[^\W\d_]++")


def is_plural(noun: str) -> bool:
    return noun in _IRREGULAR.values() or (noun.endswith("s") and not noun.endswith(("ss", "us")))


def plural(phrase: str) -> str:
    if qualifier := re.search(" (?:in|of) ", phrase):
        return plural(phrase[: qualifier.start()]) + phrase[qualifier.start() :]
    before, space, noun = phrase.rpartition(" ")
    if noun in _IRREGULAR or is_plural(noun):
        return before + space + _IRREGULAR.get(noun, noun)
    if re.search("[^aeiou]y$", noun):
        return phrase[:-1] + "ies"
    return phrase + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def with_article(phrase: str) -> str:
    return f"{'an' if phrase[:1] in 'aeiou' else 'a'} {phrase}"


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def numbered(steps: Sequence[tuple[str, str]]) -> str:
    """Titled steps, as in the paper's figures 3 and 4."""
    return "\n".join(f"{number}. {title}\n{text}" for number, (title, text) in enumerate(steps, 1))


def canonical_words(text: str) -> list[str]:
    """Lower case, without punctuation, with one spelling for numbers and for synonyms."""
    return [_SAME.get(word, word) for word in _WORD.findall(text.lower())]


def last_sentence(text: str) -> str:
    return text.rstrip(". \n").replace(". ", "\n").rpartition("\n")[2]
