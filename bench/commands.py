"""Whole commands: the Reset Cliff study, two Gymnasium sweeps, and `--help`."""

import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd

from bench.timing import JAXAIL, process, row

GYM = """
seeds = 64
demos = 10
episodes = 1000
[env]
name = "gym:{}"
horizon = {}
[learners.bc]
[learners.mbtail]
"""


def main():
    row("Command", "Cold, s", "With the cache, s", "Peak, MB", "Mean gaps")
    with tempfile.TemporaryDirectory() as name:
        folder, commands = Path(name), {"reproduce reset-cliff": ["reproduce", "reset-cliff"]}
        for env, horizon in [("FrozenLake-v1", 50), ("Taxi-v4", 20)]:
            (folder / f"{env}.toml").write_text(GYM.format(env, horizon))
            commands[f"sweep, {env}, H={horizon}"] = ["sweep", folder / f"{env}.toml"]
        for label, command in commands.items():
            cold, warm = (
                process([*JAXAIL, *command, "--out", folder / label / run], XDG_CACHE_HOME=name)
                for run in ("cold", "warm")
            )
            rows = pd.read_csv(folder / label / "cold" / "results.csv")
            gaps = rows[rows["episodes"] == rows["episodes"].max()].groupby("learner")["gap"].mean()
            row(label, cold[0], warm[0], round(cold[1]), gaps.round(3).to_dict())
    for command in ([*JAXAIL, "--help"], [sys.executable, "-c", "import jax"]):
        row(command[-1], statistics.median(process(command)[0] for _ in range(5)))


if __name__ == "__main__":
    main()
