"""Kernels that choose how they run under `jax.vmap`, where the default would be slow."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
from jax import lax
from jax.custom_batching import custom_vmap

from jaxail.core.mdp import Model

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def batched_by(kernel: Kernel, rule: Callable[..., Any]) -> Kernel:
    """`kernel`, which under `vmap` calls `rule(size, which_leaves_are_batched, *arguments)`."""
    batchable = custom_vmap(kernel)

    @batchable.def_vmap
    def _(size: int, batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
        results = rule(size, tuple(batched), *arguments)
        return results, jax.tree.map(lambda _: True, results)

    # A `custom_vmap` has no gradient.
    differentiable = jax.custom_jvp(lambda *arguments: batchable(*arguments))
    differentiable.defjvp(functools.partial(jax.jvp, kernel))
    return cast(Kernel, functools.wraps(kernel)(lambda *arguments: differentiable(*arguments)))


def takes_turns(model: Model) -> bool:
    """A CPU takes a sparse model's runs in turn: they share no work, and one fits in its cache."""
    return model.dynamics.indexed and jax.default_backend() == "cpu"


def run_batch(
    kernel: Callable[..., Any], _size: int, batched: Any, model: Model, *rest: Any
) -> Any:
    """The rule for any kernel whose first argument is a model."""
    if not takes_turns(model):
        return jax.vmap(kernel, jax.tree.map(lambda b: 0 if b else None, batched))(model, *rest)
    varying, shared = eqx.partition((model, *rest), batched)
    return lax.map(lambda own: kernel(*eqx.combine(own, shared)), varying)


def model_kernel(kernel: Kernel) -> Kernel:
    """Compile a function whose first argument is a model, with `run_batch` as its `vmap`."""
    return cast(Kernel, jax.jit(batched_by(kernel, functools.partial(run_batch, kernel))))
