"""How a sweep's time and memory grow with the states, horizon, budget, seeds and cores."""

import json
import sys

import jaxail as jx
from bench.timing import process, row, timed

SPARSE = {"states": 1000, "horizon": 50, "episodes": 1000, "seeds": 1}
MANY = {"states": 20, "horizon": 20, "episodes": 100, "seeds": 1000}
CASES = [
    SPARSE,
    SPARSE | {"states": 10_000},
    SPARSE | {"horizon": 5},
    SPARSE | {"episodes": 10_000},
    MANY,
    MANY | {"seeds": 10_000},
    MANY | {"cores": 1},
]


def run(states, horizon, episodes, seeds, cores=None):
    """`mbtail` on Garnets with 4 actions and 3 successors. Prints the warm time."""
    jx.configure(cache=False, cores=cores)
    env = jx.grid("garnet", states=states, actions=4, horizon=horizon)
    options = {"demos": 100, "episodes": episodes}
    counts = iter([1, seeds])
    print(timed(lambda: jx.sweep(env, ["mbtail"], seeds=next(counts), **options).table, 0, 1).warm)


def main():
    row("Case", "Warm, s", "Peak, MB")
    for case in CASES:
        _, peak, printed = process([sys.executable, "-m", "bench.scale", json.dumps(case)])
        row(
            ", ".join(f"{name} {value:,}" for name, value in case.items()),
            float(printed),
            round(peak),
        )


if __name__ == "__main__":
    run(**json.loads(sys.argv[1])) if sys.argv[-1].startswith("{") else main()
