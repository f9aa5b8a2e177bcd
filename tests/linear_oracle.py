"""Algorithms 2 and 3 with their corrections, in plain NumPy and float64, one formula at a time.

`phi` is [S,A,S,d] and `psi` is [S,A,m]. Episodes are arrays of states [N,H+1] and actions [N,H].
"""

import numpy as np
from scipy import optimize


def one_hot(states, actions):
    return np.eye(states * actions * states).reshape(states, actions, states, -1)


def occupancy(kernels, initial, policy):
    pairs = []
    for kernel, probabilities in zip(kernels, policy, strict=True):
        pairs.append(initial[:, None] * probabilities)
        initial = np.einsum("sa,sat->t", pairs[-1], kernel)
    return np.array(pairs)


def distance(psi, first, second):
    gaps = np.einsum("hsa,sam->hm", first - second, psi)
    return np.sqrt(psi.shape[-1]) * np.linalg.norm(gaps, axis=1).sum()


def moments(phi, states, actions, h):
    """(3.15), without λI."""
    steps = list(zip(states[:, h], actions[:, h], states[:, h + 1], strict=True))
    return sum(phi[s, a].T @ phi[s, a] for s, a, _ in steps), sum(phi[step] for step in steps)


def widths(phi, gram):
    return np.sqrt(np.einsum("...i,ij,...j->...", phi, np.linalg.inv(gram), phi))


def constrained(gram, moment, rows, totals):
    """(3.18) by SLSQP, with rows θ ≥ 0 and totals θ = 1."""
    left, scales, right = np.linalg.svd(totals, full_matrices=False)
    kept, size = scales > 1e-5 * scales[0], np.trace(gram)
    level = left.sum(0)[kept] / scales[kept]
    found = optimize.minimize(
        lambda x: ((x @ gram @ x - 2 * moment @ x) / size, 2 * (gram @ x - moment) / size),
        level @ right[kept],
        jac=True,
        method="SLSQP",
        constraints=[
            optimize.LinearConstraint(right[kept], level, level),
            optimize.LinearConstraint(rows, lb=0),
        ],
        options={"ftol": 1e-15, "maxiter": 1000},
    )
    return found.x


def valid_theta(phi, gram, moment):
    size = len(moment)
    return constrained(gram, moment, phi.reshape(-1, size), phi.sum(2).reshape(-1, size))


def _improve(policy, q, alpha):
    weights = policy * np.exp(alpha * q)
    return weights / weights.sum(-1, keepdims=True)


def _project(mu):
    radius = np.sqrt(len(mu))
    return mu * radius / max(np.linalg.norm(mu), radius)


def _steps(horizon, psi, count, rates):
    _, actions, m = psi.shape
    alpha = np.sqrt(2 * np.log(actions) / (horizon**2 * np.sqrt(m) * count))
    return rates[0] * alpha, rates[1] / np.sqrt(horizon * count)


def ogap(phi, psi, target, states, actions, constant, rates):
    """The iterates π¹ to πᴷ, if episode k is row k of `states` and `actions`."""
    (count, horizon), (size, choices, m), d = actions.shape, psi.shape, phi.shape[-1]
    alpha, eta = _steps(horizon, psi, count, rates)
    kappa = constant * np.sqrt(d * np.log(horizon * d * count / 0.1))
    policy, q = np.full((horizon, size, choices), 1 / choices), np.zeros((horizon, size, choices))
    mu, grams, sums = (
        np.zeros((horizon, m)),
        np.array([np.eye(d)] * horizon),
        np.zeros((horizon, d)),
    )
    iterates = []
    for s, a in zip(states, actions, strict=True):
        policy = _improve(policy, q, alpha)
        iterates.append(policy)
        values = np.zeros(size)
        for h in reversed(range(horizon)):
            features = np.einsum("satd,t->sad", phi, values)
            mean = features @ np.linalg.solve(grams[h], sums[h])
            bonus = horizon * np.sqrt(m) * np.minimum(kappa * widths(features, grams[h]), 1)
            limit = (horizon - h) * np.sqrt(m)
            q[h] = np.clip(psi @ mu[h] + mean + bonus, -limit, limit)
            grams[h] += np.outer(features[s[h], a[h]], features[s[h], a[h]])
            sums[h] += features[s[h], a[h]] * values[s[h + 1]]
            values = (policy[h] * q[h]).sum(1)
        for h in range(horizon):
            mu[h] = _project(mu[h] + eta * (target[h] - psi[s[h], a[h]]))
    return np.array(iterates)


def pgap(phi, psi, target, initial, states, actions, count, constant, rates):
    """The iterates π¹ to πᴷ, and the share of all entries of Q that were clipped."""
    (episodes, horizon), (size, choices, m), d = actions.shape, psi.shape, phi.shape[-1]
    alpha, eta = _steps(horizon, psi, count, rates)
    kappa = constant * np.sqrt(d * np.log(d * horizon * episodes / 0.1))
    kernels, penalties = [], []
    for h in range(horizon):
        gram, moment = moments(phi, states, actions, h)
        gram = gram + np.eye(d)
        kernels.append(phi @ valid_theta(phi, gram, moment))
        penalties.append(horizon * np.sqrt(m) * np.minimum(kappa * widths(phi, gram), 1).sum(2))
    policy, q = np.full((horizon, size, choices), 1 / choices), np.zeros((horizon, size, choices))
    mu, limits = np.zeros((horizon, m)), np.arange(horizon, 0, -1) * np.sqrt(m)
    iterates, clipped = [], []
    for _ in range(count):
        policy = _improve(policy, q, alpha)
        iterates.append(policy)
        values = np.zeros(size)
        for h in reversed(range(horizon)):
            q[h] = np.clip(psi @ mu[h] + kernels[h] @ values - penalties[h], -limits[h], limits[h])
            values = (policy[h] * q[h]).sum(1)
        gate = np.abs(q) < limits[:, None, None]
        clipped.append(1 - gate.mean())
        for h in range(horizon):  # Proposition 3.3, backward as the paper writes it.
            gradient = np.einsum("sa,sam->sm", policy[h] * gate[h], psi)
            for t in reversed(range(h)):
                gradient = np.einsum("sa,sam->sm", policy[t] * gate[t], kernels[t] @ gradient)
            mu[h] = _project(mu[h] + eta * (target[h] - initial @ gradient))
    return np.array(iterates), np.mean(clipped)
