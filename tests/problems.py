"""Random MDPs of one size in every storage form, each beside its plain arrays."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import jaxail as jx

H, S, A = 4, 12, 3
FORMS = ["dense", "dense per step", "sparse", "sparse per step", "ragged", "ragged per step"]
seeds = st.integers(0, 2**31 - 1)


class Problem(NamedTuple):
    mdp: jx.MDP
    kernel: np.ndarray
    rewards: np.ndarray
    initial: np.ndarray
    policy: np.ndarray


def problem(seed, form="dense", legal=None):
    rng = np.random.default_rng(seed)
    steps = (H,) if "per step" in form else ()
    lengths = np.full((S, A), S if "dense" in form else 2)
    if "ragged" in form:
        lengths[1, 1], lengths[5] = S, 1
    kept = rng.random((*steps, S, A, S)).argsort(-1) < lengths[..., None]
    kernel = kept * rng.exponential(size=kept.shape)
    kernel /= kernel.sum(-1, keepdims=True)
    rewards, initial = rng.normal(size=(*steps, S, A)), rng.dirichlet(np.ones(S))
    storage = "dense" if "dense" in form else "sparse"
    mdp = jx.MDP.from_arrays(kernel, rewards, initial, H, storage=storage, legal=legal)
    policy = rng.dirichlet(np.ones(A), (H, S))
    whole = np.broadcast_to(kernel, (H, S, A, S)), np.broadcast_to(rewards, (H, S, A))
    return Problem(mdp, *whole, initial, policy)


def close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
