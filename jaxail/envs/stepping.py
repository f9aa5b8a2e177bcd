"""Gymnasium environments that are used through `reset` and `step` alone."""

import random
import threading
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxail.core import checks
from jaxail.core.numerics import cumulate, draw
from jaxail.core.simulator import Simulator
from jaxail.core.space import Space
from jaxail.core.trajectories import MISSING, Trajectories
from jaxail.envs import gym, observations
from jaxail.errors import InputError

Actor = Callable[[Any, int], int]
"""From a raw observation and the step to one of the environment's actions."""


class SteppedEnv:
    """An environment without a model. Its last state is an added one, where episodes have ended.

    An episode that terminates stays in that state. One that is truncated stops being recorded.
    """

    def __init__(self, env: Any, horizon: int, numbering: observations.Numbering, stationary: bool):
        self.env, self.state_of, self.stationary = env, numbering.number, stationary
        self._first_action = int(env.action_space.start)
        self.space = Space(horizon, numbering.count + 1, int(env.action_space.n))
        self._busy = threading.Lock()

    def simulator(self) -> Simulator:
        """A source of episodes that shows no rewards and counts its use."""
        return _SteppingSimulator(self.space, self.stationary, np.int32(0), self._play_table)

    def demonstrate(self, expert: Actor | ArrayLike, n: int, seed: int = 0) -> Trajectories:
        """Record n episodes of `expert(observation, step)`, or of an [H,S,A] policy."""
        states, actions, _ = self._run(expert, n, seed)
        # Once an episode has ended, the expert is taken to repeat the first action.
        actions[states[:, :-1] == self.space.states - 1] = 0
        return Trajectories.from_arrays(self.space, states, actions)

    def returns(self, policy: Actor | ArrayLike, n: int, seed: int = 0) -> Float[np.ndarray, " n"]:
        """The returns of n episodes of `policy(observation, step)`, or of an [H,S,A] policy."""
        return self._run(policy, n, seed)[2]

    def actor(self, policy: Float[ArrayLike, "H S A"], seed: int = 0) -> Actor:
        """A policy as a function `act(observation, step)`, which runs without JAX."""
        choose = self._chooser(np.asarray(self.space.check_policy(policy)), seed)
        return lambda seen, step: choose(seen, step, self.state_of(seen, step)) + self._first_action

    def _chooser(self, table: np.ndarray, seed: int) -> Callable[[Any, int, int], int]:
        choices, actions = random.Random(seed).choices, range(self.space.actions)
        return lambda _, step, state: choices(actions, table[step, state].tolist())[0]

    def _run(self, policy: Any, n: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        checks.number("n", n, low=1, whole=True)
        checks.number("seed", seed, low=0, whole=True)
        checks.size(f"{n:,} episodes", 2 * n * (self.space.horizon + 1), "Ask for fewer.")

        def scripted(observation: Any, step: int, _: int) -> int:
            action = policy(observation, step)
            if action not in range(self._first_action, self._first_action + self.space.actions):
                raise InputError(
                    f"At step {step}, for the observation {observation}, the policy gave the "
                    f"action {action!r}. Return a member of {self.env.action_space}."
                )
            return int(action) - self._first_action

        table = None if callable(policy) else np.asarray(self.space.check_policy(policy))
        states = np.empty((n, self.space.horizon + 1), np.int32)
        actions = np.empty((n, self.space.horizon), np.int32)
        choose = scripted if table is None else self._chooser(table, int(seed))
        return states, actions, self._record(choose, n, int(seed), states, actions)

    def _play_table(self, _: Any, outputs: Any, policy: Any, request: Any) -> None:
        """Fill a kernel's buffers with episodes of its policy."""
        n, seed = np.asarray(request).tolist()
        self._record(self._chooser(np.asarray(policy), seed), n, seed, *map(np.asarray, outputs))

    def _record(
        self,
        choose: Callable[[Any, int, int], int],
        n: int,
        seed: int,
        states: np.ndarray,
        actions: np.ndarray,
    ) -> np.ndarray:
        """Write n episodes into the arrays, but no actions after the end. Returns their returns."""
        states[:], actions[:], returns = MISSING, MISSING, np.zeros(n)
        step_env, state_of, ended = self.env.step, self.state_of, self.space.states - 1
        with self._busy:
            for episode in range(n):
                observation, _ = self.env.reset(seed=None if episode else seed)
                visited, taken, total = [state_of(observation, 0)], [], 0.0
                for step in range(self.space.horizon):
                    taken.append(choose(observation, step, visited[-1]))
                    observation, reward, over, cut, _ = step_env(taken[-1] + self._first_action)
                    total += reward
                    if over:
                        states[episode, step + 1 :] = ended
                        break
                    visited.append(state_of(observation, step + 1))
                    if cut:
                        break
                states[episode, : len(visited)], actions[episode, : len(taken)] = visited, taken
                returns[episode] = total
        return returns


class _SteppingSimulator(Simulator):
    _fill: Callable[..., None] = eqx.field(static=True, repr=False)

    def play(
        self, policy: Float[Array, "H S A"], key: PRNGKeyArray, n: int, played: Int[Array, ""]
    ) -> tuple[Int[Array, "n H+1"], Int[Array, "n H"]]:
        horizon, (seed_key, tail_key) = self.space.horizon, jax.random.split(key)
        shapes = tuple(jax.ShapeDtypeStruct((n, h), jnp.int32) for h in (horizon + 1, horizon))
        request = jnp.stack([played.astype(jnp.uint32), jax.random.bits(seed_key, (), jnp.uint32)])
        states, actions = _call_host(self._fill, shapes, policy, request)
        # The actions after the end need no environment, and are far quicker to draw here.
        noise = jax.random.uniform(tail_key, (n, horizon))
        tail = jax.vmap(jax.vmap(draw), (None, 0))(cumulate(policy[:, -1]), noise)
        return states, jnp.where(states[:, :-1] == self.space.states - 1, tail, actions)


def _call_host(fill: Callable[..., None], shapes: tuple[Any, ...], *inputs: Array) -> Any:
    """Have `fill(context, outputs, *inputs)` write arrays of these shapes, from inside a kernel."""
    if jax.default_backend() == "cpu":
        # This copies nothing, so a call costs less than a short episode.
        return buffer_callback(fill, shapes, has_side_effect=True)(*inputs)

    def copied(*inputs: Array) -> tuple[np.ndarray, ...]:
        outputs = tuple(np.empty(shape.shape, shape.dtype) for shape in shapes)
        fill(None, outputs, *inputs)
        return outputs

    return io_callback(copied, shapes, *inputs)


def stepped(
    env: Any,
    horizon: int | None = None,
    *,
    abstraction: Callable[..., int] | None = None,
    classes: int | None = None,
    bins: int | tuple[int, ...] | None = None,
    stationary: bool = True,
    **options: Any,
) -> SteppedEnv:
    """Use any Gymnasium environment with Discrete actions, without looking at its model.

    Args:
        env: an environment, or a name for `gymnasium.make`, to which `options` then go.
        horizon: H. The default is the environment's time limit.
        abstraction: from a raw observation to its class, a number below `classes`. If it takes
            a second argument, that is the step. Discrete observations and tuples of them need none.
        bins: for a bounded Box, the cells of an even grid per dimension, in place of `abstraction`.
        stationary: whether the dynamics are the same at every step, so that counts can be pooled.
    """
    if isinstance(env, str) and horizon is not None:
        checks.number("horizon", horizon, low=1, whole=True)
        options = {"max_episode_steps": int(horizon)} | options
    env = gym.make(env, **options)
    if type(env.action_space).__name__ != "Discrete":
        raise InputError(f"The actions are {env.action_space}. Wrap them as a Discrete space.")
    checks.flag("stationary", stationary)
    numbering = observations.numbering(env.observation_space, abstraction, classes, bins)
    return SteppedEnv(
        env, gym.horizon_of(env, horizon), numbering, stationary and numbering.stationary
    )
