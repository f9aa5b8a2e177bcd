"""The user's own names for states and actions: numbers, words, or tuples of them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxail.errors import InputError

Label = Any

_DECIMAL = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.0)?")


class Labels(tuple[Label, ...]):
    """Distinct labels, numbered from 0. They are looked up by their text, so 3 finds "3"."""

    @classmethod
    def sorted(cls, labels: Iterable[Label]) -> "Labels":
        """In natural order, so that the numbering does not depend on the order of the rows."""
        return cls(sorted({text(label): label for label in labels}.values(), key=_natural))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {text(label): number for number, label in enumerate(self)}

    def find(self, labels: Iterable[Label]) -> np.ndarray:
        """The number of each label, and -1 for those that are not here."""
        return np.array([self._numbers.get(text(label), -1) for label in labels], np.int32)

    def number(self, label: Label, kind: str) -> int:
        if text(label) not in self._numbers:
            raise InputError(f"There is no {kind} {label!r}. The {kind}s are {self.sample()}.")
        return self._numbers[text(label)]

    def sample(self) -> str:
        """The first few and the last, for a message."""
        shown = [repr(label) for label in self[:6]]
        return ", ".join(shown if len(self) <= 6 else [*shown[:4], "...", repr(self[-1])])

    def lookalikes(self) -> list[list[Label]]:
        """The groups of words that differ only in letter case, width or a final full stop."""
        groups: dict[str, list[Label]] = {}
        for word in (label for label in self if isinstance(label, str)):
            key = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
            groups.setdefault(key, []).append(word)
        return [group for group in groups.values() if len(group) > 1]

    def column(self, numbers: np.ndarray) -> pd.Categorical:
        """The labels with these numbers, as a column of a table."""
        shown = pd.Index([text(x) if isinstance(x, tuple) else x for x in self], dtype=object)
        return pd.Categorical.from_codes(numbers, shown)  # pyright: ignore[reportArgumentType]


def plain(value: Any) -> Label:
    """A cell as a label that JSON can hold."""
    if isinstance(value, np.generic | np.ndarray) or hasattr(value, "__array_namespace__"):
        value = np.asarray(value).tolist()
    if isinstance(value, dict):
        value = [value[name] for name in sorted(value)]
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else unicodedata.normalize("NFC", str(value).strip())


def text(label: Label) -> str:
    return str(plain(label))


def typed(texts: Sequence[str], decimal_comma: bool) -> list[Label]:
    """A column's distinct texts as numbers if all of them are, and no spelling is lost by it."""
    if decimal_comma and all(map(_DECIMAL.fullmatch, texts)):
        texts = [word.replace(",", ".") for word in texts]
    numbers = [_number(word) for word in texts]
    return list(map(plain, texts)) if None in numbers else numbers


def _number(word: str) -> int | float | None:
    if _WHOLE.fullmatch(word):
        return int(word.removesuffix(".0"))
    try:
        value = float(word)
    except ValueError:
        return None
    return value if math.isfinite(value) and repr(value) == word else None


def _natural(label: Label) -> tuple[Any, ...]:
    if isinstance(label, tuple):
        return 2, [_natural(part) for part in label]
    if isinstance(label, str):
        return 1, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), label.casefold()), label
    return 0, label
