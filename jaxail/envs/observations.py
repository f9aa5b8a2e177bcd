"""Number the observations of a Gymnasium environment, so that they can serve as states."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxail.core import checks
from jaxail.errors import InputError


@dataclass(frozen=True)
class Numbering:
    number: Callable[[Any, int], int]
    """From an observation and the step to a state, below `count`."""
    count: int
    stationary: bool = True


def numbering(
    space: Any,
    abstraction: Callable[..., int] | None,
    classes: int | None,
    bins: int | tuple[int, ...] | None,
) -> Numbering:
    if (abstraction is None) != (classes is None) or (abstraction and bins is not None):
        raise InputError("Give abstraction together with classes, or bins, or none of them.")
    if abstraction is not None and classes is not None:
        return _classified(abstraction, classes)
    return _discrete(space) if bins is None else _grid(space, bins)


def _classified(abstraction: Callable[..., int], classes: int) -> Numbering:
    checks.number("classes", classes, low=1, whole=True)
    parameters = inspect.signature(abstraction).parameters.values()
    per_step, valid = sum(p.default is p.empty for p in parameters) > 1, range(classes)

    def number(observation: Any, step: int) -> int:
        label = abstraction(observation, step) if per_step else abstraction(observation)
        if not isinstance(label, int | np.integer | np.bool_) or int(label) not in valid:
            raise InputError(
                f"The abstraction maps {observation} to {label!r}. "
                f"It must return a whole number from 0 to {classes - 1}."
            )
        return int(label)

    return Numbering(number, classes, not per_step)


def _discrete(space: Any) -> Numbering:
    """Discrete values as they are, and tuples of them in mixed radix, the last part fastest."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return Numbering(lambda observation, _: int(observation) - start, int(space.n))
    if not isinstance(space, spaces.Tuple | spaces.MultiDiscrete):
        raise InputError(
            f"Observations in {space} cannot be numbered. Give an abstraction and its number of "
            "classes, or bins for a grid."
        )
    parts = [_discrete(space[i]) for i in range(len(space))]

    def number(observation: Any, step: int) -> int:
        state = 0
        for part, value in zip(parts, observation, strict=True):
            state = state * part.count + part.number(value, step)
        return state

    return Numbering(number, math.prod(part.count for part in parts))


def _grid(space: Any, bins: int | tuple[int, ...]) -> Numbering:
    if not hasattr(space, "low") or not space.is_bounded():
        raise InputError(f"A grid needs a bounded Box, not {space}. Give an abstraction.")
    lows, highs = space.low.ravel().tolist(), space.high.ravel().tolist()
    counts: list[Any] = list(bins) if isinstance(bins, tuple | list) else [bins] * len(lows)
    if len(counts) != len(lows):
        raise InputError(f"bins has {len(counts)} entries. Give one, or {len(lows)}.")
    for count in counts:
        checks.number("bins", count, low=1, whole=True)
    sides = [
        (n, low, n / (high - low or 1)) for n, low, high in zip(counts, lows, highs, strict=True)
    ]

    def number(observation: Any, _: int) -> int:
        state = 0
        for (count, low, scale), value in zip(sides, observation.ravel().tolist(), strict=True):
            state = state * count + min(max(int((value - low) * scale), 0), count - 1)
        return state

    return Numbering(number, math.prod(counts))
