"""Sums and maxima along the last axis: the innermost steps of planning. Rows are mostly short."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, Int

UNROLLED = 16
"""Reductions of up to this many terms are written out, which fuses them into one pass."""

Best = tuple[Float[Array, " *rows"], Int[Array, " *rows"]]


def row_sum(table: Float[Array, "*rows K"]) -> Float[Array, " *rows"]:
    if table.shape[-1] > UNROLLED:
        return table.sum(-1)
    return functools.reduce(jnp.add, jnp.unstack(table, axis=-1))


def row_max(table: Float[Array, "*rows K"]) -> Float[Array, " *rows"]:
    if table.shape[-1] > UNROLLED:
        return table.max(-1)
    return functools.reduce(jnp.maximum, jnp.unstack(table, axis=-1))


@jax.custom_jvp
def first_best(table: Float[Array, "*rows K"]) -> Best:
    """`max` and `argmax`. Testing `table == max` would fail where XLA rounds a value two ways."""
    return _by_columns(table) if table.shape[-1] <= UNROLLED else _by_reduction(table)


@first_best.defjvp
def _differentiate(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Best, Any]:
    return jax.jvp(_by_reduction, primals, tangents)


def _by_reduction(table: Float[Array, "*rows K"]) -> Best:
    return table.max(-1), lax.argmax(table, table.ndim - 1, jnp.int32)


@custom_vmap
def _by_columns(table: Float[Array, "*rows K"]) -> Best:
    """For a single run this is the faster way, and for a batch several times the slower."""
    best, first = table[..., 0], jnp.zeros(table.shape[:-1], jnp.int32)
    for column in range(1, table.shape[-1]):
        better = table[..., column] > best
        best, first = jnp.where(better, table[..., column], best), jnp.where(better, column, first)
    return best, first


@_by_columns.def_vmap
def _batch(_size: int, _batched: Any, table: Array) -> tuple[Best, tuple[bool, bool]]:
    return _by_reduction(table), (True, True)
