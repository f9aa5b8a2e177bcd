"""Gymnasium environments that publish their model, as the toy-text ones do."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxail.core.mdp import MDP
from jaxail.errors import InputError

# These wrappers leave states, actions, rewards and termination as the model has them.
FAITHFUL_WRAPPERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}


def make(env: Any, **options: Any) -> Any:
    """`env` itself, or the environment that `gymnasium.make` builds from that name."""
    if not isinstance(env, str):
        if options:
            raise InputError(
                f"Options such as {next(iter(options))!r} go with an environment's name."
            )
        return env
    try:
        import gymnasium
    except ImportError:
        raise InputError(f"{env} needs Gymnasium: pip install gymnasium") from None
    try:
        return gymnasium.make(env, **options)
    except (gymnasium.error.Error, ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"Gymnasium cannot make {env} with options {options}: {error}") from None


def layers(env: Any) -> list[Any]:
    """The wrappers around an environment, outermost first."""
    return [] if env is env.unwrapped else [env, *layers(env.env)]


def horizon_of(env: Any, horizon: int | None) -> int:
    """`horizon` if given, else the environment's time limit."""
    if horizon is not None:
        return horizon
    limits = [w._max_episode_steps for w in layers(env) if type(w).__name__ == "TimeLimit"]
    if not limits:
        raise InputError(f"{type(env.unwrapped).__name__} has no time limit, so give a horizon.")
    return min(limits)


def from_gymnasium(env: Any, horizon: int | None = None, **options: Any) -> MDP:
    """Import the model in `env.unwrapped.P`.

    States keep their numbers. Transitions that terminate lead to one added, last state, which
    absorbs and earns nothing.

    Args:
        env: an environment, or a name for `gymnasium.make`.
        horizon: H. The default is the environment's time limit.
        options: passed to `gymnasium.make` with the name.
    """
    env = make(env, **options)
    _check_model_is_true(env)
    table = env.unwrapped.P
    states, actions = int(env.observation_space.n), int(env.action_space.n)
    outcomes = [
        (state * actions + action, *outcome)
        for state in range(states)
        for action in range(actions)
        for outcome in table[state][action]
    ]
    rows, chances, successors, rewards, ends = map(np.array, zip(*outcomes, strict=True))
    initial = np.asarray(env.unwrapped.initial_state_distrib)
    if ends.any():
        successors = np.append(np.where(ends, states, successors), [states] * actions)
        rows = np.append(rows, states * actions + np.arange(actions))
        chances, rewards = np.append(chances, [1] * actions), np.append(rewards, [0] * actions)
        initial, states = np.append(initial, 0), states + 1
    # A successor may be listed twice. Both constructors below add such entries up.
    transitions = sparse.coo_array((chances, (rows, successors)), shape=(states * actions, states))
    mean_rewards = np.bincount(rows, chances * rewards, states * actions).reshape(states, actions)
    return MDP.from_arrays(transitions, mean_rewards, initial, horizon_of(env, horizon))


def _check_model_is_true(env: Any) -> None:
    base, name = env.unwrapped, type(env.unwrapped).__name__
    for needed in ("P", "initial_state_distrib"):
        if not hasattr(base, needed):
            raise InputError(
                f"{name} does not publish a model: it has no `{needed}`. "
                "Learn from it through jaxail.envs.stepped, which needs none."
            )
    if getattr(base, "fickle_passenger", False):
        raise InputError(
            "With fickle_passenger=True, Taxi has hidden state that its model leaves out. "
            "Turn it off, or learn from it through jaxail.envs.stepped."
        )
    for wrapper in layers(env):
        if type(wrapper).__name__ not in FAITHFUL_WRAPPERS:
            raise InputError(
                f"The wrapper {type(wrapper).__name__} may change {name} in ways that its model "
                "does not show. If it does not, pass env.unwrapped and a horizon."
            )
