"""What a learner is given, and what it gives back."""

import enum
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxail.core import checks
from jaxail.core.abstraction import Abstraction
from jaxail.core.mdp import MDP, Model
from jaxail.core.numerics import real
from jaxail.core.simulator import Simulator
from jaxail.core.space import Space
from jaxail.core.trajectories import Trajectories
from jaxail.errors import InputError

MAX_STEPS = 2**30
"""The most steps of interaction in one run. Counts are 32-bit integers."""


class Task(eqx.Module):
    """Demonstrations and a budget of interaction. It never holds the true rewards.

    Args:
        demos: the expert's episodes, or its exact occupancy as an [H,S,A] array.
        simulator: where an interactive learner plays.
        episodes: how many episodes it may play there. This may be traced.
        offline: episodes of any other policy, which show the dynamics.
        model: transitions that are known, as from `mdp.model()`.
        abstraction: classes of equivalent states, for an `Abstracted` learner.
        max_episodes: a bound on a traced `episodes`, which sizes the model of a large MDP.
    """

    space: Space
    demos: Trajectories | None
    exact: Float[Array, "H S A"] | None
    simulator: Simulator | None
    episodes: Int[ArrayLike, ""]
    offline: Trajectories | None
    model: Model | None
    abstraction: Abstraction | None
    max_episodes: int | None = eqx.field(static=True)

    def __init__(
        self,
        demos: Trajectories | Float[ArrayLike, "H S A"],
        *,
        simulator: Simulator | None = None,
        episodes: Int[ArrayLike, ""] | None = None,
        offline: Trajectories | None = None,
        model: Model | None = None,
        abstraction: Abstraction | None = None,
        max_episodes: int | None = None,
    ):
        if simulator is not None and not isinstance(simulator, Simulator):
            raise InputError(f"simulator is a {type(simulator).__name__}. Pass mdp.simulator().")
        if (simulator is None) != (episodes is None):
            raise InputError("A simulator and its budget go together: give simulator and episodes.")
        self.demos, self.exact, space = _demonstrations(demos)
        if offline is not None:
            offline.check("offline")
        for name, given in {
            "simulator": simulator,
            "offline data": offline,
            "model": model,
        }.items():
            space = space if given is None else _same_sizes(space, given.space, name)
        self.space, self.simulator, self.offline = space, simulator, offline
        self.model = model.model() if isinstance(model, MDP) else model
        self.abstraction = abstraction

        budget: Any = 0 if episodes is None else episodes
        checks.number("episodes", budget, 0, max_episodes or MAX_STEPS // space.horizon, whole=True)
        if not checks.is_traced(budget):
            budget, max_episodes = np.int32(budget), max_episodes or capacity(int(budget))
        self.episodes, self.max_episodes = budget, max_episodes

    def expert_occupancy(self) -> Float[Array, "H S A"]:
        """The demonstrations' frequencies, or the exact occupancy if that was given."""
        if self.demos is not None:
            return self.demos.frequencies()
        assert self.exact is not None
        return self.exact

    def logs(self) -> list[Trajectories]:
        """All the episodes that were given."""
        return [log for log in (self.demos, self.offline) if log is not None]

    def simulator_for(self, learner: object) -> Simulator:
        """The simulator with its count at zero, or a message that says who needs one."""
        if self.simulator is None:
            raise InputError(
                f"{type(learner).__name__} learns by interacting. "
                "Give it Task(demos, simulator=mdp.simulator(), episodes=...)."
            )
        return eqx.tree_at(lambda s: s.episodes_used, self.simulator, np.int32(0))


class Status(enum.IntEnum):
    """How a run ended. Sweeps write the name in lower case. The negative ones are failures."""

    OK = 0
    STOPPED = 1
    """The explorer's stopping rule fired."""
    CAPPED = 2
    """The budget ran out before that rule fired."""
    INVALID = -1
    """The policy's rows are not distributions over the legal actions."""
    OVERSPENT = -2
    """More episodes were used than the budget allows."""


class Fit(eqx.Module):
    """A learner's answer."""

    policy: Float[Array, "H S A"]
    episodes_used: Int[ArrayLike, ""] = np.int32(0)
    status: Int[ArrayLike, ""] = np.int32(Status.OK)
    target: Float[Array, "H S A"] | None = None
    """The estimate of the expert's occupancy that was matched."""
    model: Model | None = None
    """The model in which it was matched."""
    certificate: Float[Array, ""] | None = None
    """At most this much distance to the target could still be gained in that model."""
    reward: Float[Array, "*H S A"] | None = None
    """A reward that explains the demonstrations, if the learner finds one."""


def capacity(episodes: int) -> int:
    """Room for a budget, rounded up so that nearby budgets share one compilation."""
    return max(2048, 1 << (episodes - 1).bit_length())


def _demonstrations(demos: Any) -> tuple[Trajectories | None, Array | None, Space]:
    if isinstance(demos, Trajectories):
        demos.check("demos")
        return demos, None, demos.space
    if getattr(demos, "ndim", None) != 3:
        raise InputError(
            "demos must be Trajectories, as from demonstrate or Trajectories.from_arrays, "
            "or the expert's occupancy as an [H,S,A] array."
        )
    checks.distributions("The occupancy in demos", demos.reshape(len(demos), -1), ("step", "pair"))
    return None, real(demos), Space(*demos.shape)


def _same_sizes(shown: Space, other: Space, name: str) -> Space:
    if shown.shape != other.shape:
        raise InputError(
            f"demos have (H, S, A) = {shown.shape}, but the {name} has {other.shape}. "
            "Take both from the same environment and horizon."
        )
    return other if shown.legal is None else shown
