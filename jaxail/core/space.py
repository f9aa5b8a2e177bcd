"""The sizes of a problem and its legal actions, and the policies that respect them."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxail.core import checks
from jaxail.core.numerics import normalise, real
from jaxail.core.rows import row_max, row_sum


class Space(eqx.Module):
    """What anyone may know about a problem: H, S, A and, optionally, an [S,A] action mask."""

    horizon: int = eqx.field(static=True)
    states: int = eqx.field(static=True)
    actions: int = eqx.field(static=True)
    legal: Bool[Array, "S A"] | None

    def __init__(self, horizon: int, states: int, actions: int, legal: Any = None):
        for name, value in {"horizon": horizon, "states": states, "actions": actions}.items():
            checks.number(name, value, low=1, whole=True)
        self.horizon, self.states, self.actions = int(horizon), int(states), int(actions)
        checks.size(
            f"A policy for {horizon:,} steps, {states:,} states and {actions:,} actions",
            self.horizon * self.states * self.actions,
            "Shorten the horizon or merge states.",
        )
        if legal is not None:
            legal = checks.shaped("legal", legal, {"[S,A]": (states, actions)}).astype(bool)
            if not checks.is_traced(legal):
                stuck = ~np.asarray(legal).any(-1)
                checks.refuse_where(
                    stuck, "legal", ["state"], lambda _: "is empty. Allow an action."
                )
            legal = jnp.asarray(legal)
        self.legal = legal

    @property
    def shape(self) -> tuple[int, int, int]:
        """(H, S, A), the shape of policies and occupancies."""
        return self.horizon, self.states, self.actions

    def restrict(self, table: Float[Array, "*H S A"], fill: float = 0.0) -> Float[Array, "*H S A"]:
        """`table` with `fill` at the illegal actions."""
        if self.legal is None:
            return table
        return jnp.where(jnp.broadcast_to(self.legal, table.shape), table, fill)

    def uniform(self) -> Float[Array, "H S A"]:
        """The policy that takes every legal action equally often."""
        return self.policy(jnp.zeros(self.shape))

    def policy(self, weights: Float[Array, "*H S A"]) -> Float[Array, "*H S A"]:
        """The policy proportional to `weights`, and uniform in states that have none."""
        uniform = 1 / self.actions if self.legal is None else normalise(real(self.legal), 0.0)
        return normalise(self.restrict(weights), uniform)

    def softmax(self, logits: Float[Array, "*H S A"]) -> Float[Array, "*H S A"]:
        logits = self.restrict(logits, -jnp.inf)
        weights = jnp.exp(logits - row_max(logits)[..., None])
        return weights * (1 / row_sum(weights))[..., None]

    def check_policy(self, policy: Any, name: str = "policy") -> Any:
        """`policy` as an [H,S,A] array of action probabilities."""
        policy = checks.shaped(name, policy, {"[H,S,A]": self.shape})
        checks.distributions(name, policy)
        if self.legal is not None and not any(map(checks.is_traced, (policy, self.legal))):
            illegal = (np.asarray(policy) > 0) & ~np.asarray(self.legal)
            checks.refuse_where(
                illegal, name, checks.PAIR_AXES, lambda _: "is illegal. Give it probability 0."
            )
        return policy

    def check_rewards(self, rewards: Any) -> Any:
        """`rewards` as a finite [S,A] or [H,S,A] array."""
        shapes = {"[S,A]": self.shape[1:], "[H,S,A]": self.shape}
        rewards = checks.shaped("rewards", rewards, shapes)
        checks.finite("rewards", rewards)
        return rewards
