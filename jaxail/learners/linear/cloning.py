"""Cloning for real states, the baseline beside which OGAP and PGAP are measured there."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxail.core.numerics import real
from jaxail.learners.base import Learner
from jaxail.learners.task import Fit, Task


class NearestBC(Learner):
    """At each step and node, take the action of the nearest demonstrated state.

    With finite states or an exact occupancy it is plain cloning.
    """

    ignores: ClassVar[tuple[str, ...]] = ("episodes", "offline", "offline_noise")

    @eqx.filter_jit
    def fit(self, task: Task, key: PRNGKeyArray) -> Fit:
        states, demos = task.features.states, task.demos
        if demos is None or states == states.refined():
            return Fit(task.space.policy(task.expert_occupancy()), states=states)
        points = task.features.locate(demos)[:, :-1].reshape(*demos.actions.shape, -1)

        def copy_nearest(node: Array) -> Array:
            distances = ((points - node.reshape(1, 1, -1)) ** 2).sum(-1)
            nearest = jnp.where(demos.actions >= 0, distances, jnp.inf).argmin(0, keepdims=True)
            return jnp.take_along_axis(demos.actions, nearest, 0)[0]

        actions = lax.map(copy_nearest, states.points).T
        return Fit(
            task.space.policy(real(jax.nn.one_hot(actions, task.space.actions))), states=states
        )
