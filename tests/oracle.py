"""The algorithms again, in plain NumPy and float64. Kernels are [H,S,A,S] and rewards [H,S,A]."""

import numpy as np
from scipy import optimize, sparse


def plan(kernel, rewards, initial):
    values, policy = np.zeros(len(initial)), np.zeros(rewards.shape)
    for h in reversed(range(len(kernel))):
        q = rewards[h] + kernel[h] @ values
        policy[h, np.arange(len(q)), q.argmax(1)] = 1
        values = q.max(1)
    return initial @ values, policy


def action_values(kernel, rewards, policy):
    values, q = np.zeros(rewards.shape[1]), np.zeros(rewards.shape)
    for h in reversed(range(len(kernel))):
        q[h] = rewards[h] + kernel[h] @ values
        values = (policy[h] * q[h]).sum(1)
    return q


def occupancy(kernel, initial, policy):
    states, pairs = initial, []
    for h in range(len(kernel)):
        pairs.append(states[:, None] * policy[h])
        states = np.einsum("sa,sat->t", pairs[-1], kernel[h])
    return np.array(pairs)


def normalise(weights):
    total = weights.sum(-1, keepdims=True)
    return np.where(total > 0, weights / np.where(total > 0, total, 1), 1 / weights.shape[-1])


def count(states, actions, shape, pooled):
    """The empirical kernel, start distribution and visits."""
    counts, starts = np.zeros((*shape, shape[1])), np.zeros(shape[1])
    for path, moves in zip(np.asarray(states), np.asarray(actions), strict=True):
        starts[path[0]] += path[0] >= 0
        for h, action in enumerate(moves):
            counts[h, path[h], action, path[h + 1]] += path[h + 1] >= 0
    if pooled:
        counts[:] = counts.sum(0)
    return normalise(counts), normalise(starts), counts.sum(-1)


def frequencies(states, actions, shape, keep=lambda episode, h: True):
    table = np.zeros(shape)
    for i, (path, moves) in enumerate(zip(np.asarray(states), np.asarray(actions), strict=True)):
        for h, action in enumerate(moves):
            table[h, path[h], action] += keep(i, h) / len(states)
    return table


def exploration_values(kernel, bonuses, cap, growth):
    values, table = np.zeros(bonuses.shape[1]), np.zeros(bonuses.shape)
    for h in reversed(range(len(kernel))):
        table[h] = np.minimum(cap, bonuses[h] + growth * kernel[h] @ values)
        values = table[h].max(1)
    return table


def best_response(kernel, initial, rewards):
    return occupancy(kernel, initial, plan(kernel, rewards, initial)[1])


def ogd(kernel, initial, target, iterations, step_rule):
    w, total, squares = np.zeros(target.shape), 0, 0
    for _ in range(iterations):
        d = best_response(kernel, initial, w)
        total, squares = total + d, squares + ((d - target) ** 2).sum()
        adaptive = np.sqrt(2 * target.size / squares)
        step = adaptive if step_rule == "adaptive" else np.sqrt(target[0].size / (8 * iterations))
        w = np.clip(w - step * (d - target), -1, 1)
    return total / iterations


def gtal(kernel, initial, target, iterations):
    w, total, squares = np.full(target.shape, 1 / target[0].size), 0, 0
    for _ in range(iterations):
        d = best_response(kernel, initial, w - w[:, :1, :1])
        total, squares = total + d, squares + ((d - target) ** 2).sum()
        w = w * np.exp(-np.sqrt(2 * target.size / squares) * (d - target))
        w /= w.sum((1, 2), keepdims=True)
    return total / iterations


def fem(kernel, initial, target, iterations):
    d = occupancy(kernel, initial, normalise(np.ones(target.shape)))
    for _ in range(iterations):
        direction = best_response(kernel, initial, target - d) - d
        d = d + np.clip(((target - d) * direction).sum() / (direction**2).sum(), 0, 1) * direction
    return d


def regret_matching(kernel, initial, target, iterations):
    policy, total = normalise(np.ones(target.shape)), 0
    w, regrets, squares = np.zeros((3, *target.shape))
    weights = [t * (t + 1) * (t + 2) * (t + 3) for t in range(1, iterations + 1)]
    for weight in weights:
        values = np.zeros(len(initial))
        for h in reversed(range(len(kernel))):
            q = w[h] + kernel[h] @ values
            advantage = q - (policy[h] * q).sum(1, keepdims=True)
            regrets[h] = np.maximum(regrets[h] + advantage, 0)
            predicted = regrets[h] + advantage / 2
            policy[h] = normalise(np.where(predicted > 1e-12, predicted, 0))
            values = (policy[h] * q).sum(1)
        d = occupancy(kernel, initial, policy)
        squares += (target - d) ** 2
        w = np.clip(w + 2 * (target - d) / np.sqrt(squares + 1e-300), -1, 1)
        total = total + weight * d
    return total / sum(weights)


def oal_step(kernel, initial, visits, target, reward, policy, budget):
    horizon, states, actions = target.shape
    bonus = np.sqrt(np.log(target.size * budget / 0.1) / np.maximum(visits, 1))
    q = action_values(kernel, reward + bonus, policy)
    shortfall = target - occupancy(kernel, initial, policy)
    reward = np.clip(reward + np.sqrt(states * actions / (2 * budget)) * shortfall, 0, 1)
    return reward, normalise(
        policy * np.exp(np.sqrt(2 * np.log(actions) / horizon**2 / budget) * q)
    )


def least_distance(kernels, initial, target, method="highs"):
    """The matching problem as a linear program, with d = target + over - under.

    Each step's kernel is an [S,A,S] array, or a sparse [S*A, S] matrix.
    """
    horizon, states, actions = target.shape
    blocks = [[None] * horizon for _ in range(horizon)]
    for h in range(horizon):
        blocks[h][h] = sparse.kron(sparse.eye_array(states), np.ones((1, actions)), format="csr")
        if h:
            blocks[h][h - 1] = -sparse.csr_array(kernels[h - 1].reshape(-1, states)).T
    flow, goal = sparse.block_array(blocks, format="csr"), target.ravel()
    supply = np.append(initial, np.zeros((horizon - 1) * states)) - flow @ goal
    bounds = np.stack([np.zeros(2 * goal.size), np.append(np.full(goal.size, np.inf), goal)], 1)
    solved = optimize.linprog(
        np.ones(2 * goal.size),
        A_eq=sparse.hstack([flow, -flow]),
        b_eq=supply,
        bounds=bounds,
        method=method,
    )
    assert solved.success
    return solved.fun
