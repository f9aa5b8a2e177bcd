"""The backward and the forward scan. Every planner and learner is built from these two."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxail.core.mdp import Model
from jaxail.core.numerics import at_step, inner
from jaxail.core.rows import row_sum, total


def backward(
    model: Model,
    rewards: Float[Array, "*H S A"],
    choose: Callable[[Array, Any], tuple[Array, Any]],
    inputs: Any = None,
    batch: int | None = None,
) -> tuple[Float[Array, " S"], Any]:
    """Dynamic programming from V_H = 0: Q_h = r_h + P_h V_{h+1}; V_h, out_h = choose(Q_h, in_h).

    Returns V_0 and the outputs. Inputs and outputs are pytrees with the step as their first axis.
    With `batch`, the rewards, Q and V have one more axis of that length, which comes last.
    """
    last = () if batch is None else (batch,)
    expect = model.dynamics.expect if batch is None else model.dynamics.batched_expect()

    def step(values: Array, step_inputs: Any) -> tuple[Array, Any]:
        h, own_inputs = step_inputs
        return choose(at_step(rewards, h, values.ndim + 1) + expect(h, values), own_inputs)

    steps = jnp.arange(model.horizon, dtype=jnp.int32)
    final = jnp.zeros_like(model.initial, shape=(model.space.states, *last))
    return lax.scan(step, final, (steps, inputs), reverse=True)


def forward(
    model: Model, policy: Float[Array, "H S A"], stand_ins: Float[Array, "H S A"] | None = None
) -> Float[Array, "H S A"]:
    """The occupancy: d_h(s, a) = d_h(s) π_h(a | s), and d_{h+1} = d_h P_h.

    Mass is dropped wherever a row of `policy` sums to less than 1, unless `stand_ins` gives
    each step a distribution over pairs to move it to.
    """

    # Carrying the pairs, and not the states, keeps XLA from recomputing them inside `push`.
    def step(before: Array, inputs: tuple[Array, Array, Array | None]) -> tuple[Array, Array]:
        h, action_probs, stand_in = inputs
        states = jnp.where(h > 0, model.dynamics.push(jnp.maximum(h - 1, 0), before), model.initial)
        pairs = states[:, None] * action_probs
        if stand_in is not None:
            pairs += jnp.maximum(1 - total(pairs), 0) * stand_in
        return pairs, pairs

    steps = jnp.arange(model.horizon, dtype=jnp.int32)
    nothing = jnp.zeros(policy.shape[1:], model.initial.dtype)
    return lax.scan(step, nothing, (steps, policy, stand_ins))[1]


def follow(
    model: Model, rewards: Float[Array, "*H S A"], policy: Float[Array, "H S A"]
) -> tuple[Float[Array, ""], Float[Array, "H S A"]]:
    """A policy's expected return, and its action values: V_h = Σ_a π_h Q_h."""
    values, q = backward(model, rewards, lambda q, probs: (row_sum(probs * q), q), policy)
    return inner(model.initial, values), q
