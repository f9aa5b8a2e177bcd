import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from problems import close

import jaxail as jx

pytestmark = pytest.mark.gpu


def test_batched_products_are_not_rounded_to_tf32():
    rng = np.random.default_rng(0)
    kernel, rewards = rng.dirichlet(np.full(128, 0.05), (128, 4)), rng.normal(size=(64, 1, 128, 4))
    mdp = jx.MDP.from_arrays(kernel, rewards[0, 0], np.eye(128)[0], horizon=10)
    values = jax.vmap(jx.plan, (None, 0))(mdp, rewards[:, 0]).value
    close(
        values,
        [oracle.plan([kernel] * 10, r.repeat(10, 0), np.eye(128)[0])[0] for r in rewards],
        2e-6,
    )


def test_a_sweep_repeats_exactly_and_extends_exactly():
    env = jx.grid("garnet", states=20, horizon=10)
    few, again, many = (
        jx.sweep(env, ["mbtail"], seeds=n, episodes=50).table for n in (100, 100, 256)
    )
    pd.testing.assert_frame_equal(few, again, check_exact=True)
    pd.testing.assert_frame_equal(few, many[:100], check_exact=True)
