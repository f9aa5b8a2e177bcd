"""Seven small tasks on which cloning and matching each win somewhere."""

import equinox as eqx
from jaxtyping import PRNGKeyArray

from jaxail.core.mdp import MDP
from jaxail.core.planning import plan
from jaxail.envs.gym import from_gymnasium
from jaxail.envs.synthetic import garnet, reset_cliff
from jaxail.errors import check_names


def suite(task: str = "garnet", *, key: PRNGKeyArray | None = None) -> MDP:
    """One of the seven tasks of the study `compare`.

    They are "reset-cliff", "garnet", "noisy-garnet" (30% of the expert's actions are uniform),
    "step-garnet" (new rewards at each step, so the expert changes with the step), and Gymnasium's
    "frozen-lake", slippery "cliff-walking" and "taxi". `key` draws the first four.
    """
    tasks = {
        "reset-cliff": lambda: reset_cliff(key=key),
        "garnet": lambda: garnet(key=key),
        "noisy-garnet": lambda: _with_noisy_expert(garnet(key=key), 0.3),
        "step-garnet": lambda: garnet(step_rewards=True, key=key),
        "frozen-lake": lambda: from_gymnasium("FrozenLake-v1", 50),
        "cliff-walking": lambda: from_gymnasium("CliffWalking-v1", 80, is_slippery=True),
        "taxi": lambda: from_gymnasium("Taxi-v4", 20),
    }
    check_names("task", [task], tasks)
    return tasks[task]()


def _with_noisy_expert(mdp: MDP, noise: float) -> MDP:
    expert = (1 - noise) * plan(mdp).policy + noise * mdp.space.uniform()
    return eqx.tree_at(lambda m: m.expert, mdp, expert, is_leaf=lambda x: x is None)
