"""Sums and maxima of rows, which are mostly short: the innermost steps of planning."""

import functools
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

UNROLLED = 16
"""Reductions of up to this many terms are written out, which fuses them into one pass."""

_LONG_SUM = 1024


def row_sum(table: Float[Array | np.ndarray, "*rows K"]) -> Any:
    if table.shape[-1] > UNROLLED:
        return table.sum(-1)
    return functools.reduce(operator.add, (table[..., k] for k in range(table.shape[-1])))


def row_max(table: Float[Array, "*rows K"]) -> Float[Array, " *rows"]:
    if table.shape[-1] > UNROLLED:
        return table.max(-1)
    return functools.reduce(jnp.maximum, jnp.unstack(table, axis=-1))


def total(table: Float[Array, "..."]) -> Float[Array, ""]:
    """The sum of all entries. XLA would hand a long one to its threads, which is far slower."""
    flat = table.ravel()
    while len(flat) > _LONG_SUM:
        parts = jnp.split(jnp.pad(flat, (0, -len(flat) % UNROLLED)), UNROLLED)
        flat = functools.reduce(jnp.add, parts)
    return flat.sum()


def first_best(table: Float[Array, "S K ..."]) -> tuple[Float[Array, "S ..."], Int[Array, "S ..."]]:
    """`max` and `argmax`. Testing `table == max` would fail where XLA rounds a value two ways."""
    if table.shape[1] > UNROLLED:
        return table.max(1), lax.argmax(table, 1, jnp.int32)
    best, first = table[:, 0], jnp.zeros_like(table[:, 0], jnp.int32)
    for column in range(1, table.shape[1]):
        better = table[:, column] > best
        best, first = jnp.where(better, table[:, column], best), jnp.where(better, column, first)
    return best, first
