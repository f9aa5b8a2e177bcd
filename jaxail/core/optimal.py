"""The optimal policy, by backward induction: V_h = max_a Q_h.

Under `vmap` over rewards, the batch goes last. Each successor is then looked up once for all the
rewards, and the arithmetic runs along contiguous memory.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxail.core.batches import batched_by, run_batch, takes_turns
from jaxail.core.mdp import Model
from jaxail.core.numerics import contract, inner, stored
from jaxail.core.rows import first_best
from jaxail.core.scans import backward

_LEAST_BATCH = 16
"""A smaller batch does not fill the processor's vectors."""

_CACHED_ENTRIES, _BLOCK = 2**22, 32
"""A sparse model's batch is taken in blocks once a step's Q would outgrow the cache."""


class Plan(eqx.Module):
    """An optimal deterministic policy and its expected return."""

    actions: Int[Array, "H S"]
    """The first best action at each step and state, in the smallest type that holds it."""
    value: Float[Array, ""]
    choices: int = eqx.field(static=True)
    """A, the number of actions."""

    @property
    def policy(self) -> Float[Array, "H S A"]:
        """The actions as probabilities. This table is far larger, so it is built when asked for."""
        return _one_hot(self.actions, self.choices)


def optimise(model: Model, rewards: Float[Array, "*H S A"], *, batched: bool = False) -> Plan:
    """With `batched`, the rewards and the plan have one more axis, which comes first."""
    actions = model.space.actions

    def choose(q: Array, _: None) -> tuple[Array, Array]:
        best, first = first_best(stored(q) if batched else q)
        return best, first.astype(np.min_scalar_type(-actions))

    rewards = model.space.restrict(rewards, -jnp.inf)
    if not batched:
        values, chosen = backward(model, rewards, choose)
        return Plan(chosen, inner(model.initial, values), actions)
    values, chosen = backward(model, jnp.moveaxis(rewards, 0, -1), choose, batch=len(rewards))
    return Plan(jnp.moveaxis(chosen, -1, 0), contract("s,sb->b", model.initial, values), actions)


def optimise_batch(size: int, batched: Any, model: Model, rewards: Array) -> Plan:
    """The rule for `optimise` under `vmap`."""
    if size < _LEAST_BATCH or any(jax.tree.leaves(batched[0])):
        return run_batch(optimise, size, batched, model, rewards)
    _, states, actions = model.space.shape
    if takes_turns(model) and size > _BLOCK and size * states * actions > _CACHED_ENTRIES:
        one = functools.partial(batched_by(optimise, optimise_batch), model)
        return lax.map(one, rewards, batch_size=_BLOCK)
    return optimise(model, rewards, batched=True)


@jax.jit(static_argnums=1)
def _one_hot(actions: Int[Array, "*rows"], choices: int) -> Float[Array, "*rows A"]:
    return jax.nn.one_hot(actions, choices)
