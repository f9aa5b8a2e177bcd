"""Small numerical helpers that every kernel shares."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxail.core.rows import row_sum, total

Count = Int[Array, ""] | Any
"""A whole number that may be traced, or held as a NumPy scalar so that it can be."""

SHORT_ROW = 32
"""Rows up to this length are processed whole, which beats a search or a prefix scan."""

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
"""For `.at[...]` with indices that we made: the bounds checks cost as much as the access."""


def real(values: ArrayLike) -> Float[Array, "..."]:
    """`values` in the working precision: float32, or float64 where JAX has it turned on."""
    dtype = jnp.result_type(float)
    if isinstance(values, np.ndarray):  # Casting on the host saves a compilation.
        return jax.device_put(values.astype(dtype, copy=False))
    return jnp.asarray(values, dtype)


def contract(subscripts: str, *operands: Array) -> Array:
    """`einsum` at full precision. By default, recent GPUs would round the operands to TF32."""
    # A CPU is at full precision anyway, and from JAX 0.12 asking for it makes products slower.
    implied = jax.__version_info__ >= (0, 12) and jax.default_backend() == "cpu"
    return jnp.einsum(subscripts, *operands, precision=None if implied else "highest")


def inner(x: Float[Array, " *shape"], y: Float[Array, " *shape"]) -> Float[Array, ""]:
    return total(x.ravel() * y.ravel())


def at_step(table: Array, h: Int[ArrayLike, ""], ndim: int) -> Array:
    """Step h of a table. A table with just `ndim` axes is the same at every step."""
    if table.ndim == ndim:
        return table
    return lax.dynamic_index_in_dim(table, h, keepdims=False, allow_negative_indices=False)


def tally(
    table: Int[Array, " *shape"], cells: Int[Array, " *N"], counted: Bool[Array, " *N"]
) -> Int[Array, " *shape"]:
    """Add 1 to the flat cells of a table, wherever `counted` is true."""
    cells, ones = jnp.where(counted, cells, 0).ravel(), counted.ravel().astype(table.dtype)

    def one_by_one(flat: Array) -> Array:
        def add(flat: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
            cell = entry[0].astype(jnp.uint32)
            return lax.dynamic_update_index_in_dim(flat, flat[cell] + entry[1], cell, 0), None

        return lax.scan(add, flat, (cells, ones))[0]

    def at_once(flat: Array) -> Array:
        return flat.at[cells].add(ones, **IN_BOUNDS)

    # On a CPU, a scatter would keep the loops around it from being compiled whole.
    return lax.platform_dependent(table.ravel(), cpu=one_by_one, default=at_once).reshape(
        table.shape
    )


def stored(table: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """`table`, computed once. XLA would otherwise compute it again for each entry that reads it."""
    if jax.__version_info__ >= (0, 11):
        return lax.optimization_barrier(table)
    # The older CPU compiler drops barriers, and keeps only calls that it may not inline.
    return cast(Array, set_xla_metadata(_copy(table), inlineable="false"))


@jax.jit
def _copy(table: Array) -> Array:
    return table + 0.0


def normalise(
    weights: Float[Array, "*rows K"], fallback: Float[ArrayLike, "..."]
) -> Float[Array, "*rows K"]:
    """Scale each row to sum to 1, and use `fallback` for rows without weight."""
    sums = row_sum(weights)[..., None]
    # Below this the reciprocal would overflow.
    weighty = sums > jnp.finfo(weights.dtype).tiny
    scaled = weights * (1 / jnp.where(weighty, sums, 1))
    return jnp.where(weighty, scaled, jnp.broadcast_to(fallback, weights.shape))


def cumulate(weights: Float[Array | np.ndarray, "*rows K"]) -> Float[Array, "*rows K"]:
    """Running sums that stay exactly level across zero weights, so that those are never drawn."""
    if isinstance(weights, np.ndarray):
        return real(weights.cumsum(-1))
    length = weights.shape[-1]
    if length <= SHORT_ROW:
        before = jnp.broadcast_to(jnp.tri(length, dtype=bool), (*weights.shape, length))
        return jnp.where(before, weights[..., None, :], 0).sum(-1)
    return lax.cummax(jnp.where(weights > 0, weights.cumsum(-1), 0), axis=weights.ndim - 1)


def draw(
    cumulative: Float[Array, "*rows K"], noise: Float[Array, ""], *row: Int[ArrayLike, ""]
) -> Int[Array, ""]:
    """Invert the distribution in `cumulative[*row]` at `noise`, which is uniform on [0, 1)."""
    length = cumulative.shape[-1]
    if length <= SHORT_ROW:
        sums = cumulative.at[row].get(**IN_BOUNDS)
        return jnp.sum(sums <= noise * sums[-1], dtype=jnp.int32)
    level = noise * cumulative.at[(*row, length - 1)].get(**IN_BOUNDS)

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) >> 1
        above = cumulative.at[(*row, middle)].get(**IN_BOUNDS) <= level
        return jnp.where(above, middle + 1, low), jnp.where(above, high, middle)

    return lax.fori_loop(0, length.bit_length(), halve, (jnp.int32(0), jnp.int32(length - 1)))[1]
