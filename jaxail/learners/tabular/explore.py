"""Reward-free exploration: play greedily for a bonus that shrinks with a pair's visits N."""

import abc
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxail.core import checks
from jaxail.core.numerics import inner, real
from jaxail.core.scans import backward
from jaxail.learners.settings import Configured, setting
from jaxail.learners.tabular.counts import Counts, Experience
from jaxail.learners.task import Status


class Explorer(Configured):
    """The part of MB-TAIL that gathers data for the model."""

    @abc.abstractmethod
    def explore(
        self, experience: Experience, budget: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Experience, Int[ArrayLike, ""]]:
        """Play at most `budget` more episodes. Returns the experience and a `Status`."""


class RFExpress(Explorer):
    """RF-Express (Ménard et al., 2021), as in Algorithm 1 of MB-TAIL's supplement.

        W_h(s, a) = min(H, 15 H² β(N, δ) / N + (1 + 1/H) Σ_s' P̂(s' | s, a) max_a' W_{h+1}(s', a'))

    It plans again before every episode, and breaks ties at random.

    Args:
        bonus_scale: multiplies the bonus. The stopping rule's guarantee needs 1 or more.
        delta: δ, the probability that the guarantee fails.
        epsilon: ε. Stop once the model gives every policy's value within ε, for all rewards in
            [0, 1]. With 0, the whole budget is spent.
    """

    bonus_scale: float = setting(1.0)
    delta: float = setting(0.1, low=1e-30, high=1)
    epsilon: float = setting(0.0)

    def plan(self, counts: Counts) -> tuple[Float[Array, "H S A"], Float[Array, ""]]:
        """The greedy actions, and the bound 2 (3e √W + W) on the model's error at the start."""
        space, horizon = counts.space, counts.space.horizon
        growth, bonuses = 1 + 1 / horizon, self._bonus(counts, counts.visits)

        def recurse() -> tuple[Array, Array]:
            values, greedy = _greedy_plan(counts, bonuses, cap=horizon, growth=growth)
            # A random start is a step of its own, with a single action.
            starts = counts.starts.sum()
            start = self._bonus(counts, starts) + inner(counts.model().initial, values)
            return greedy, jnp.minimum(start, horizon)

        def saturated() -> tuple[Array, Array]:
            return space.restrict(jnp.ones(space.shape)), real(horizon)

        # Until some pair has many thousands of visits, W is H everywhere and needs no planning.
        greedy, start = lax.cond(bonuses.min() < horizon, recurse, saturated)
        return greedy, 2 * (3 * math.e * jnp.sqrt(start) + start)

    def _bonus(self, counts: Counts, visits: Int[Array, "..."]) -> Float[Array, "..."]:
        horizon, states, actions = counts.space.shape
        union = math.log(3 * states * actions * horizon) - jnp.log(real(self.delta))
        beta = union + states * jnp.log(8 * math.e * (real(visits) + 1))
        bonus = self.bonus_scale * 15.0 * horizon**2 * beta / real(visits)
        return jnp.where(visits > 0, bonus, horizon)

    def explore(
        self, experience: Experience, budget: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Experience, Int[ArrayLike, ""]]:
        def plan(counts: Counts) -> tuple[Array, Array]:
            greedy, error = self.plan(counts)
            return greedy, error <= self.epsilon

        experience, stopped = _play(plan, experience, budget, key, batch=1)
        ending = jnp.where(stopped, jnp.int32(Status.STOPPED), jnp.int32(Status.CAPPED))
        return experience, jnp.where(self.epsilon > 0, ending, jnp.int32(Status.OK))


class CountBonus(Explorer):
    """Our explorer: W = 1/N + P̂ max W, with a bonus of H for a pair never tried, and no cap.

    Under RF-Express's cap, every action that leads toward an untried pair ties with it, so play
    stays uniform for long. This one heads for the untried pairs. It has no guarantee.

    Args:
        batch: the most episodes between two plans.
    """

    batch: int = eqx.field(static=True, default=8)

    def __check_init__(self) -> None:
        checks.number("batch", self.batch, 1, 4096, whole=True)

    def plan(self, counts: Counts) -> Float[Array, "H S A"]:
        """1 at the greedy actions, and 0 at the others."""
        bonuses = jnp.where(counts.visits > 0, 1 / real(counts.visits), counts.space.horizon)
        return _greedy_plan(counts, bonuses)[1]

    def explore(
        self, experience: Experience, budget: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Experience, Int[ArrayLike, ""]]:
        def plan(counts: Counts) -> tuple[Array, Array]:
            return self.plan(counts), jnp.bool(False)

        return _play(plan, experience, budget, key, self.batch)[0], jnp.int32(Status.OK)


def _greedy_plan(
    counts: Counts, bonuses: Float[Array, "*H S A"], cap: float = math.inf, growth: float = 1
) -> tuple[Float[Array, " S"], Float[Array, "H S A"]]:
    """growth x max_a W_0, and 1 at every greedy action, so that play breaks ties at random."""

    def choose(q: Array, _: None) -> tuple[Array, Array]:
        capped = counts.space.restrict(jnp.minimum(q, cap), -jnp.inf)
        best = capped.max(-1, keepdims=True)
        return growth * best[:, 0], real(capped == best)

    return backward(counts.model(), bonuses, choose)


def _play(
    plan: Callable[[Counts], tuple[Array, Array]],
    experience: Experience,
    budget: Int[ArrayLike, ""],
    key: PRNGKeyArray,
    batch: int,
) -> tuple[Experience, Bool[Array, ""]]:
    """Plan and play in turn, until the budget is spent or the plan says that it knows enough."""
    before = experience.simulator.episodes_used

    def unfinished(carry: tuple[Experience, Array]) -> Array:
        return ~carry[1] & (carry[0].simulator.episodes_used - before < budget)

    def play_round(carry: tuple[Experience, Array]) -> tuple[Experience, Array]:
        experience, _ = carry
        played = experience.simulator.episodes_used - before
        policy, enough = plan(experience.counts)
        # Counts change quickly at first, so early rounds are short.
        length = jnp.where(enough, 0, jnp.minimum(1 + played // 16, budget - played))
        return experience.play(policy, jax.random.fold_in(key, played), batch, length)[0], enough

    return lax.while_loop(unfinished, play_round, (experience, jnp.bool(False)))
