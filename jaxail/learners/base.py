"""The two kinds of learner. Both are immutable settings: whatever changes lives in a state."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxail.learners.settings import Configured
from jaxail.learners.task import Fit, Task


class Learner(Configured):
    """Turns a task into a policy. Subclass it and write `fit` in JAX, for one run."""

    ignores: ClassVar[tuple[str, ...]] = ()
    """The axes of a sweep that cannot change the result, such as "episodes"."""

    needs_model: ClassVar[bool] = False
    """Whether a sweep should hand over the true transitions as `task.model`."""

    @abc.abstractmethod
    def fit(self, task: Task, key: PRNGKeyArray) -> Fit:
        """Learn from the task."""


class IterativeLearner(Learner):
    """A learner whose guarantee is for the uniform mixture of its iterates."""

    @abc.abstractmethod
    def steps(self, task: Task) -> Int[ArrayLike, ""]:
        """The number of iterates."""

    @abc.abstractmethod
    def init(self, task: Task, key: PRNGKeyArray) -> Any:
        """The state before the first step."""

    @abc.abstractmethod
    def step(self, task: Task, state: Any) -> tuple[Any, Float[Array, "H S A"]]:
        """The next state, and this step's iterate."""

    @abc.abstractmethod
    def finish(self, task: Task, state: Any) -> Fit:
        """One policy that stands for the mixture."""

    @eqx.filter_jit
    def fit(self, task: Task, key: PRNGKeyArray) -> Fit:
        return self.watch(task, key, lambda nothing, _: nothing, None)[0]

    def watch(
        self, task: Task, key: PRNGKeyArray, observe: Callable[[Any, Array], Any], seen: Any
    ) -> tuple[Fit, Any]:
        """Fit, and fold each iterate into `seen` with `observe`, so that none has to be stored."""

        def advance(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            state, iterate = self.step(task, carry[0])
            return state, observe(carry[1], iterate)

        state, seen = lax.fori_loop(0, self.steps(task), advance, (self.init(task, key), seen))
        return self.finish(task, state), seen
