"""Recorded episodes, without rewards."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxail.core import checks
from jaxail.core.numerics import real, tally
from jaxail.core.space import Space
from jaxail.errors import InputError

MISSING = -1
"""Fills states and actions from the point where an episode stops being recorded."""


class Trajectories(eqx.Module):
    """N episodes. Action h is taken in state h and leads to state h + 1."""

    space: Space
    states: Int[Array, "N H+1"]
    actions: Int[Array, "N H"]

    @classmethod
    def from_arrays(cls, space: Space, states: Any, actions: Any) -> "Trajectories":
        """Check integer arrays of shapes [N,H+1] and [N,H]. `space` is, say, `mdp.space`."""
        states, actions = checks.array("states", states), checks.array("actions", actions)
        cls(space, states, actions).check("episodes")
        return cls(
            space, jnp.asarray(states.astype(np.int32)), jnp.asarray(actions.astype(np.int32))
        )

    def __len__(self) -> int:
        return self.actions.shape[-2]

    def __getitem__(self, episodes: slice | Int[Array, " M"]) -> "Trajectories":
        return Trajectories(self.space, self.states[episodes], self.actions[episodes])

    def counts(self, where: Bool[Array, "N H"] | None = None) -> Int[Array, "H S A"]:
        """How many episodes are at each pair at each step, among the steps in `where`."""
        counted = self.actions >= 0 if where is None else where & (self.actions >= 0)
        steps = jnp.arange(self.space.horizon, dtype=jnp.int32)[None]
        cells = (
            steps * self.space.states + self.states[:, :-1]
        ) * self.space.actions + self.actions
        return tally(jnp.zeros(self.space.shape, jnp.int32), cells, counted)

    def frequencies(self, where: Bool[Array, "N H"] | None = None) -> Float[Array, "H S A"]:
        """The empirical occupancy: `counts` as shares of the episodes recorded at each step."""
        return real(self.counts(where)) / real(jnp.maximum(self.recorded(), 1))[:, None, None]

    def recorded(self) -> Int[Array, " H"]:
        """How many episodes have an action at each step."""
        return jnp.sum(self.actions >= 0, axis=0, dtype=jnp.int32)

    def check(self, name: str) -> None:
        """Refuse wrong shapes, numbers out of range, and gaps within an episode."""
        horizon, episodes = self.space.horizon, self.actions.shape[:1]
        checks.shaped(f"actions in {name}", self.actions, {"[N,H]": (*episodes, horizon)})
        checks.shaped(f"states in {name}", self.states, {"[N,H+1]": (*episodes, horizon + 1)})
        if not len(self):
            raise InputError(f"{name} holds no episodes. Give at least one.")
        if checks.is_traced(self.states) or checks.is_traced(self.actions):
            return
        states, actions = np.asarray(self.states), np.asarray(self.actions)
        after_state = np.pad(actions != MISSING, ((0, 0), (0, 1)))
        after_state[:, 0] = True
        _check_range(name, "state", states, self.space.states, needed=after_state)
        _check_range(name, "action", actions, self.space.actions, needed=states[:, 1:] != MISSING)


def _check_range(name: str, kind: str, values: np.ndarray, count: int, needed: np.ndarray) -> None:
    valid = (values >= 0) & (values < count) & (values == np.floor(values))
    checks.refuse_where(
        ~valid & (needed | (values != MISSING)),
        name,
        ("episode", "step"),
        lambda i: f"has {kind} {values[i]}. Number the {count} {kind}s from 0 to {count - 1}.",
    )
