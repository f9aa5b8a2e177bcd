"""Random inputs that several parts share."""

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from scipy import sparse


def random_kernel(states, actions, successors, rng):
    """A SciPy matrix with a row for each pair."""
    pairs = states * actions
    if successors == states:
        return sparse.csr_array(rng.dirichlet(np.ones(states), pairs))
    rows = np.repeat(np.arange(pairs), successors)
    columns = rng.integers(states, size=len(rows))
    chances = rng.dirichlet(np.ones(successors), pairs).ravel()
    return sparse.csr_array((chances, (rows, columns)), shape=(pairs, states))


def write_log(path, rows):
    """Shuffled rows of episodes of about 20 steps, in 200 states and with 6 actions."""
    rng = np.random.default_rng(0)
    ended = rng.random(rows) < 0.05
    first = np.append(True, ended[:-1])
    step = np.arange(rows) - np.maximum.accumulate(np.where(first, np.arange(rows), 0))
    state = rng.integers(-3, 4, rows).cumsum() % 200
    action = np.where(rng.random(rows) < 0.7, state % 6, rng.integers(6, size=rows))
    columns = {"episode": first.cumsum(), "step": step, "state": state, "action": action}
    table = pa.table(columns | {"terminated": ended}).take(rng.permutation(rows))
    (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(table, path)
