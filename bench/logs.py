"""Held-out likelihood on real and thin logs, and MCE IRL beside econirl's."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distribution

import jax
import numpy as np
import pandas as pd

import jaxail as jx
from bench.timing import timed

SUPERMARKET = str(distribution("econirl").locate_file("econirl/datasets/supermarket_data.csv"))
COMPARED = ["calibrated", "per-step cloning", "action frequencies", "uniform"]


def thin_log(seed):
    """12 episodes of 6 steps in 8 states. One decision takes an action that no other does."""
    rng = np.random.default_rng(seed)
    states = rng.integers(8, size=(12, 6))
    states[:8, 0] = range(8)
    actions = np.where(rng.random(states.shape) < 0.85, states % 2, 1 - states % 2)
    actions[0, 3] = 2
    return zip(states, actions, strict=True)


def held_out():
    real = [jx.fit(SUPERMARKET, seed=seed) for seed in range(20)]
    thin = [jx.fit(thin_log(seed)) for seed in range(20)]
    for name, fits in {"Supermarket, 20 splits": real, "Thin, 20 logs": thin}.items():
        table = pd.DataFrame([fit.scores.loc[COMPARED, "log_likelihood"] for fit in fits])
        wins = (table["calibrated"] >= table.max(axis=1)).sum()
        print(f"{name}: held-out log-likelihood. The calibrated policy is best in {wins}.")
        print(table.mean().round(4).to_string(header=False), end="\n\n")


def econirl_fits():
    """In a process of its own, since importing econirl turns on float64."""
    from econirl.core.types import DDCProblem
    from econirl.datasets.supermarket import load_supermarket
    from econirl.environments.supermarket import SupermarketEnvironment
    from econirl.estimation.mce_irl import MCEIRLEstimator
    from econirl.preferences.action_reward import ActionDependentReward

    env, panel = SupermarketEnvironment(), load_supermarket(as_panel=True)
    reward = ActionDependentReward(env.feature_matrix, env.parameter_names)
    problems = {
        "horizon 26": DDCProblem(num_states=10, num_actions=4, discount_factor=1.0, num_periods=26),
        "discount 0.95": env.problem_spec,
    }
    fits = {}
    for name, problem in problems.items():

        def run(problem=problem):
            estimator = MCEIRLEstimator(compute_se=False)
            return estimator.estimate(panel, reward, problem, env.transition_matrices)

        result, _, seconds = timed(run, repeats=1)
        fits[f"econirl, {name}"] = float(result.log_likelihood) / panel.num_observations, seconds
    return fits, np.asarray(env.feature_matrix)


def irl():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fits, features = pool.submit(econirl_fits).result()
    log = jx.data.read(SUPERMARKET)
    # Jaxail has no discount. A horizon well beyond the log is its nearest form of one.
    for horizon in (26, 52):
        demos = log.trajectories(jx.Space(horizon, 10, 4))

        def run(demos=demos):
            return np.asarray(jx.MCEIRL(features).fit(jx.Task(demos), jax.random.key(0)).policy)

        policy, _, seconds = timed(run)
        chances = policy[log.step, log.state, log.action]
        fits[f"jaxail, horizon {horizon}"] = np.log(chances).mean(dtype=float), seconds
    print("MCE IRL on the supermarket log with econirl's 5 features, warm")
    for name, (likelihood, seconds) in fits.items():
        print(f"{name:<24}{likelihood:9.5f} {seconds * 1000:9.1f} ms")


def main():
    jx.configure()
    held_out()
    irl()


if __name__ == "__main__":
    main()
