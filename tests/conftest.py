import os
import tempfile

import jax
import pytest
from hypothesis import HealthCheck, settings

import jaxail as jx

# Commands that the tests start share this cache, and leave the user's alone.
_cache = tempfile.TemporaryDirectory(prefix="jaxail-tests-")
os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ["MPLBACKEND"] = "agg"

jx.configure(cores=2, cache=False)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


def pytest_unconfigure():
    _cache.cleanup()
