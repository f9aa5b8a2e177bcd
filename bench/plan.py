"""`plan`, called bare, beside QuantEcon's `backward_induction` in the faster of its two forms."""

import jax
import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse

import jaxail as jx
from bench.timing import configure, row, timed

H, A = 50, 4
MODELS = [(100, 3), (1000, 3), (10_000, 3), (100_000, 3), (100, 100), (500, 500), (2000, 2000)]


def random_kernel(states, successors, rng):
    pairs = states * A
    if successors == states:
        return sparse.csr_array(rng.dirichlet(np.ones(states), pairs))
    rows, columns = (
        np.repeat(np.arange(pairs), successors),
        rng.integers(states, size=pairs * successors),
    )
    chances = rng.dirichlet(np.ones(successors), pairs).ravel()
    return sparse.csr_array((chances, (rows, columns)), shape=(pairs, states))


def peers(kernel, rewards):
    states = len(rewards)
    forms = [DiscreteDP(rewards.ravel(), kernel, 1, *np.divmod(np.arange(states * A), A))]
    if states <= 2000:
        forms.append(DiscreteDP(rewards, kernel.toarray().reshape(states, A, states), 1))
    return forms


def compare(states, successors, rng):
    kernel, rewards = random_kernel(states, successors, rng), rng.random((states, A))
    mdp = jx.MDP.from_arrays(kernel, rewards, np.full(states, 1 / states), H)
    ours = timed(lambda: jx.plan(mdp))
    runs = [(timed(lambda p=p: backward_induction(p, H), 0.2), p) for p in peers(kernel, rewards)]
    theirs, peer = min(runs, key=lambda run: run[0].warm)
    np.testing.assert_allclose(ours.result.value, theirs.result[0][0].mean(), rtol=1e-4)
    cells = [
        states,
        successors,
        ours.first,
        1e3 * ours.warm,
        1e3 * theirs.warm,
        theirs.warm / ours.warm,
    ]
    if states > 2000:
        return row(*cells, "")

    many = rng.random((256, states, A))
    batched, on_device = jax.jit(jax.vmap(jx.plan, (None, 0))), jax.device_put(many)
    ours = timed(lambda: batched(mdp, on_device))

    def solve(rewards):
        peer.R[...] = rewards.reshape(peer.R.shape)
        return backward_induction(peer, H)[0][0].mean()

    # The peer has no batched form, so its time is that of 8 rewards, times 32.
    theirs = timed(lambda: [solve(rewards) for rewards in many[:8]], repeats=1)
    np.testing.assert_allclose(ours.result.value[:8], theirs.result, rtol=1e-4)
    return row(*cells, 32 * theirs.warm / ours.warm)


def main():
    configure()
    row(
        "States", "Successors", "First call, s", "Warm, ms", "QuantEcon, ms", "Ratio", "256 rewards"
    )
    rng = np.random.default_rng(0)
    for model in MODELS:
        compare(*model, rng)


if __name__ == "__main__":
    import warnings

    warnings.filterwarnings("ignore", "infinite horizon solution methods")
    main()
