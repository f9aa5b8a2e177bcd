"""The time and memory of `jaxail fit` on CSV files of 1 and 10 million rows."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv


def write_log(path, rows, measured):
    """Shuffled rows of episodes of about 20 steps, in 200 states and with 6 actions."""
    rng = np.random.default_rng(0)
    ended = rng.random(rows) < 0.05
    first = np.append(True, ended[:-1])
    step = np.arange(rows) - np.maximum.accumulate(np.where(first, np.arange(rows), 0))
    state = rng.integers(-3, 4, rows).cumsum() % 200
    action = np.where(rng.random(rows) < 0.7, state % 6, rng.integers(6, size=rows))
    state = state + rng.random(rows) if measured else state
    columns = {"episode": first.cumsum(), "step": step, "state": state, "action": action}
    csv.write_csv(pa.table(columns | {"terminated": ended}).take(rng.permutation(rows)), path)


def fit(log):
    start = time.perf_counter()
    command = [sys.executable, "-m", "jaxail", "fit", log, "--out", log.parent, "--overwrite"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    outcome = "refused" if status else "fitted"
    return f"{outcome} in {wall:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1e6:.2f} GB"


def main():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        for rows, measured in ((10**6, False), (10**7, False), (10**6, True)):
            # A child's peak memory starts at its parent's, so the parent stays small.
            writer = multiprocessing.get_context("spawn").Process(
                target=write_log, args=(log, rows, measured)
            )
            writer.start()
            writer.join()
            if not measured:
                fit(log)  # This fills the cache of compiled kernels.
            print(f"{rows:,} rows{', raw measurements' * measured}: {fit(log)}", flush=True)


if __name__ == "__main__":
    main()
