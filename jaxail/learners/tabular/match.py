"""Occupancy matching: min_π Σ_h ‖d_h^π - target_h‖₁, with a certificate.

The distance is max over w in [-1, 1] of ⟨w, target - d^π⟩, so this is a game between a policy and
a reward. Any such w proves that no policy gets closer than ⟨w, target⟩ - V*(w).
"""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxail.core import checks
from jaxail.core.mdp import Model
from jaxail.core.numerics import inner, normalise, real
from jaxail.core.scans import backward, forward
from jaxail.core.space import Space
from jaxail.learners.settings import Configured, setting

_CHECK_EVERY = 10


class Anchors(eqx.Module):
    """A policy that a match must keep in some rows, and keeps elsewhere unless it can gain."""

    policy: Float[Array, "H S A"]
    fixed: Bool[Array, "H S"]

    def follow(self, weights: Float[Array, "*H S A"]) -> Float[Array, "*H S A"]:
        """The policy proportional to `weights`, in the free rows that have any."""
        return normalise(jnp.where(self.fixed[..., None], 0, weights), self.policy)


class Match(eqx.Module):
    """A policy whose occupancy is close to a target."""

    policy: Float[Array, "H S A"]
    distance: Float[Array, ""]
    """Σ_h ‖d_h - target_h‖₁ for this policy."""
    certificate: Float[Array, ""]
    """No policy's distance is lower by more than this, rounding included."""
    converged: Bool[Array, ""]
    """Whether the certificate is within the tolerance."""
    iterations: Int[Array, ""]
    reward: Float[Array, "H S A"]
    """The adversary's reward that proves the certificate."""

    @classmethod
    def certify(
        cls,
        model: Model,
        target: Float[Array, "H S A"],
        policy: Float[Array, "H S A"],
        reward: Float[Array, "H S A"],
        iterations: Int[ArrayLike, ""],
        tol: Float[ArrayLike, ""],
        anchors: Anchors | None = None,
    ) -> "Match":
        """Measure a policy, and bound its excess by way of a reward in [-1, 1]."""
        distance = l1(forward(model, policy), target)
        certificate = jnp.maximum(distance - lower_bound(model, target, reward, anchors), 0)
        return cls(policy, distance, certificate, certificate <= tol, jnp.int32(iterations), reward)


class Matcher(Configured):
    """The part of MB-TAIL that finds the policy."""

    @abc.abstractmethod
    def match(self, model: Model, target: Float[Array, "H S A"]) -> Match:
        """A policy whose occupancy in the model is close to the target."""


def l1(x: Float[Array, "H S A"], y: Float[Array, "H S A"]) -> Float[Array, ""]:
    return jnp.abs(x - y).sum((1, 2)).sum()


def lower_bound(
    model: Model,
    target: Float[Array, "H S A"],
    reward: Float[Array, "H S A"],
    anchors: Anchors | None = None,
) -> Float[Array, ""]:
    """⟨w, target⟩ - V*(w), less an allowance for rounding. V* keeps to the anchors' fixed rows."""

    def best(q: Array, anchors: Anchors | None) -> tuple[Array, Array]:
        values = model.space.restrict(q, -jnp.inf).max(-1)
        if anchors is not None:
            values = jnp.where(anchors.fixed, (anchors.policy * q).sum(-1), values)
        return values, jnp.abs(values).max()

    values, sizes = backward(model, reward, best, anchors)
    # Each step rounds values of these sizes, and sums of about the target's mass.
    allowance = 2 * jnp.finfo(values.dtype).eps * (sizes.sum() + target.sum() + model.horizon)
    return (reward * target).sum((1, 2)).sum() - inner(model.initial, values) - allowance


class _Game(eqx.Module):
    rounds: Int[Array, ""]
    policy: Float[Array, "H S A"]
    reward: Float[Array, "H S A"]
    action_regrets: Float[Array, "H S A"]
    plus_regrets: Float[Array, "H S A"]
    minus_regrets: Float[Array, "H S A"]
    mean_occupancy: Float[Array, "H S A"]
    mean_reward: Float[Array, "H S A"]


class RegretMatching(Matcher):
    """Predictive regret matching for both players. It has no step size, and is not the paper's.

    Args:
        tol: stop once the certificate is this small.
        iterations: or after this many rounds.
    """

    tol: float = setting(1e-2)
    iterations: int = setting(2000, low=1)

    def match(self, model: Model, target: Float[Array, "H S A"]) -> Match:
        return self.match_anchored(model, target, None)

    @jax.jit
    def match_anchored(
        self, model: Model, target: Float[Array, "H S A"], anchors: Anchors | None
    ) -> Match:
        """The match, and its certificate, among the policies that keep the anchors' fixed rows."""
        target, space = real(target), model.space

        def unfinished(carry: tuple[_Game, Match]) -> Array:
            return ~carry[1].converged & (carry[0].rounds < self.iterations)

        def play(carry: tuple[_Game, Match]) -> tuple[_Game, Match]:
            rounds = jnp.minimum(_CHECK_EVERY, self.iterations - carry[0].rounds)
            game = lax.fori_loop(
                0, rounds, lambda _, g: _round(model, target, anchors, g), carry[0]
            )
            policy, reward = _policy(space, anchors, game.mean_occupancy), game.mean_reward
            return game, Match.certify(
                model, target, policy, reward, game.rounds, self.tol, anchors
            )

        zeros, unknown, none = jnp.zeros_like(target), real(jnp.inf), jnp.int32(0)
        game = _Game(none, _policy(space, anchors, zeros), *[zeros] * 6)
        no_match = Match(zeros, unknown, unknown, jnp.bool(False), none, zeros)
        return lax.while_loop(unfinished, play, (game, no_match))[1]


def _policy(space: Space, anchors: Anchors | None, weights: Array) -> Array:
    return space.policy(weights) if anchors is None else anchors.follow(weights)


def _round(model: Model, target: Array, anchors: Anchors | None, game: _Game) -> _Game:
    """Update the policy against the reward, then the reward against the new policy."""
    space = model.space
    # Matching is blind to scale, so it would act on regrets that are only rounding error.
    noise = 100 * jnp.finfo(target.dtype).eps

    def improve(
        q: Array, inputs: tuple[Array, Array, Anchors | None]
    ) -> tuple[Array, tuple[Array, Array]]:
        policy, regrets, anchors = inputs
        advantages = space.restrict(q - (policy * q).sum(-1, keepdims=True))
        regrets, predicted = _accrue(regrets, advantages)
        policy = _policy(space, anchors, jnp.where(predicted > noise, predicted, 0))
        return (policy * q).sum(-1), (policy, regrets)

    inputs = (game.policy, game.action_regrets, anchors)
    _, (policy, regrets) = backward(model, game.reward, improve, inputs)
    occupancy = forward(model, policy)

    # Each entry of the reward mixes two choices, +1 and -1.
    shortfall = target - occupancy
    plus_regrets, plus = _accrue(game.plus_regrets, shortfall * (1 - game.reward))
    minus_regrets, minus = _accrue(game.minus_regrets, -shortfall * (1 + game.reward))
    reward = (plus - minus) / jnp.maximum(plus + minus, jnp.finfo(target.dtype).tiny)

    t = real(game.rounds + 1)
    weight = 6 * t / ((t + 1) * (2 * t + 1))  # t² as a share of 1² + ... + t².
    return _Game(
        game.rounds + 1,
        policy,
        reward,
        regrets,
        plus_regrets,
        minus_regrets,
        game.mean_occupancy + weight * (occupancy - game.mean_occupancy),
        game.mean_reward + weight * (reward - game.mean_reward),
    )


def _accrue(regrets: Array, latest: Array) -> tuple[Array, Array]:
    """The regrets after this round, and after the next if it turns out the same."""
    regrets = jnp.maximum(regrets + latest, 0)
    return regrets, jnp.maximum(regrets + latest, 0)


def match(
    mdp: Model, target: Float[ArrayLike, "H S A"], tol: float = 1e-2, iterations: int = 10_000
) -> Match:
    """Find the policy whose occupancy is closest to `target` in L1, to within a certified `tol`.

    The target need not be reachable, or sum to 1. Rewards play no part.
    """
    target = checks.shaped("target", target, {"[H,S,A]": mdp.space.shape})
    checks.probabilities("target", target)
    return RegretMatching(tol, iterations).match_anchored(mdp, target, None)
