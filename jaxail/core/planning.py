"""Planning, evaluation and demonstrations in a known model: the scans, with their input checked."""

import jax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxail.core import checks, scans
from jaxail.core.batches import batched_by, model_kernel
from jaxail.core.mdp import MDP, Model
from jaxail.core.numerics import real
from jaxail.core.optimal import Plan, optimise, optimise_batch
from jaxail.core.trajectories import Trajectories
from jaxail.errors import InputError


def plan(mdp: Model, rewards: Float[ArrayLike, "*H S A"] | None = None) -> Plan:
    """Solve the MDP by backward induction, for its own rewards or for `rewards`."""
    return _plan(mdp, rewards_of(mdp, rewards))


def evaluate(
    mdp: Model,
    policy: Float[ArrayLike, "H S A"],
    rewards: Float[ArrayLike, "*H S A"] | None = None,
) -> Float[Array, ""]:
    """The expected return of a policy, under the MDP's own rewards or under `rewards`."""
    return _evaluate(mdp, rewards_of(mdp, rewards), mdp.space.check_policy(policy))


def occupancy(mdp: Model, policy: Float[ArrayLike, "H S A"]) -> Float[Array, "H S A"]:
    """The probability of each state-action pair at each step."""
    return _occupancy(mdp, mdp.space.check_policy(policy))


def demonstrate(
    mdp: Model, policy: Float[ArrayLike, "H S A"], n: int, key: PRNGKeyArray
) -> Trajectories:
    """Draw n episodes of a policy. With the same key, a larger n extends the same episodes."""
    checks.number("n", n, low=1, whole=True)
    checks.size(f"{n:,} episodes", 2 * n * (mdp.horizon + 1), "Ask for fewer.")
    return _demonstrate(mdp, mdp.space.check_policy(policy), int(n), key)


def rewards_of(mdp: Model, rewards: ArrayLike | None) -> Array:
    """The rewards that were given, checked, or else the MDP's own."""
    if rewards is not None:
        return mdp.space.check_rewards(rewards)
    if not isinstance(mdp, MDP):
        raise InputError("This model has no rewards of its own. Pass them as `rewards`.")
    return mdp.rewards


@jax.jit
def _plan(model: Model, rewards: Array) -> Plan:
    return batched_by(optimise, optimise_batch)(model, real(rewards))


@model_kernel
def _evaluate(model: Model, rewards: Array, policy: Array) -> Array:
    return scans.follow(model, real(rewards), real(policy))[0]


@model_kernel
def _occupancy(model: Model, policy: Array) -> Array:
    return scans.forward(model, real(policy))


@jax.jit(static_argnames="n")
def _demonstrate(model: Model, policy: Array, n: int, key: PRNGKeyArray) -> Trajectories:
    return model.simulator().rollout(real(policy), key, n)[1]
