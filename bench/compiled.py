"""Three learners as plain Numba loops in float32: the limit that the JAX kernels are held to.

Kernels are stored as [S', A*S] and tables as [H, A*S], so that inner loops are contiguous.
"""

import numba
import numpy as np

inline = numba.njit(fastmath=True, error_model="numpy", inline="always")
parallel = numba.njit(fastmath=True, error_model="numpy", parallel=True)
single = numba.njit(fastmath=True, error_model="numpy")
f32 = np.float32


@inline
def back_up(kernel, rewards, values, q):
    for p in range(len(q)):
        q[p] = rewards[p]
    for t in range(len(values)):
        value = values[t]
        for p in range(len(q)):
            q[p] += kernel[t, p] * value


@inline
def best_of(q, values):
    states = len(values)
    for s in range(states):
        values[s] = q[s]
    for a in range(1, len(q) // states):
        for s in range(states):
            values[s] = max(values[s], q[a * states + s])


@single
def forward(kernel, initial, policy, occupancy):
    mass, states = initial.copy(), len(initial)
    for h in range(len(policy)):
        for a in range(policy.shape[1] // states):
            for s in range(states):
                occupancy[h, a * states + s] = mass[s] * policy[h, a * states + s]
        for t in range(states):
            total = f32(0)
            for p in range(policy.shape[1]):
                total += kernel[t, p] * occupancy[h, p]
            mass[t] = total


@inline
def pick(weights, first, stride, count):
    level = f32(0)
    for i in range(count):
        level += weights[first + i * stride]
    level *= f32(np.random.random())  # noqa: NPY002  (Numba's per-thread generator)
    for i in range(count - 1):
        level -= weights[first + i * stride]
        if level < 0:
            return i
    return count - 1


@single
def play(truth, initial, policy, counts, visits, starts, model, path):
    """One episode. Only the rows of the model that it touched are normalised again."""
    states, pairs = truth.shape
    path[0] = pick(initial, 0, 1, states)
    starts[path[0]] += 1
    for h in range(len(policy)):
        pair = pick(policy[h], path[h], states, pairs // states) * states + path[h]
        path[h + 1] = pick(truth.ravel(), pair, pairs, states)
        counts[pair, path[h + 1]] += 1
        visits[pair] += 1
        for t in range(states):
            model[t, pair] = counts[pair, t] / visits[pair]


@single
def blank(states, pairs, horizon):
    model = np.full((states, pairs), 1 / states, f32)
    counts, visits = np.zeros((pairs, states), f32), np.zeros(pairs, f32)
    return counts, visits, np.full(states, 1e-9, f32), model, np.zeros(horizon + 1, np.int64)


@single
def ogd_run(kernel, initial, target, iterations):
    (horizon, pairs), states = target.shape, len(initial)
    w, policy, d, total = np.zeros((4, horizon, pairs), f32)
    q, values, squares = np.zeros(pairs, f32), np.zeros(states, f32), f32(0)
    for _ in range(iterations):
        values[:], policy[:] = 0, 0
        for h in range(horizon - 1, -1, -1):
            back_up(kernel, w[h], values, q)
            best_of(q, values)
            for s in range(states):
                p = s
                while q[p] < values[s]:
                    p += states
                policy[h, p] = 1
        forward(kernel, initial, policy, d)
        for h in range(horizon):
            for p in range(pairs):
                squares += (d[h, p] - target[h, p]) * (d[h, p] - target[h, p])
        step = np.sqrt(f32(2 * target.size) / squares)
        for h in range(horizon):
            for p in range(pairs):
                w[h, p] = min(max(w[h, p] - step * (d[h, p] - target[h, p]), f32(-1)), f32(1))
                total[h, p] += d[h, p]
    return np.abs(total / iterations - target).sum()


@single
def rf_express_run(truth, initial, expert, episodes, scale):
    """Returns the learned model's error on the expert."""
    (horizon, pairs), states = expert.shape, len(initial)
    seen = blank(states, pairs, horizon)
    _, visits, starts, model, _ = seen
    policy, d, true_d = np.zeros((3, horizon, pairs), f32)
    q, bonus, values = np.zeros(pairs, f32), np.zeros(pairs, f32), np.zeros(states, f32)
    union, cap = f32(np.log(3 * pairs * horizon / 0.1)), f32(horizon)
    for _ in range(episodes):
        for p in range(pairs):
            beta = union + f32(states) * np.log(f32(8 * np.e) * (visits[p] + f32(1)))
            bonus[p] = f32(scale * 15) * cap * cap * beta / visits[p] if visits[p] else cap
        values[:] = 0
        for h in range(horizon - 1, -1, -1):
            back_up(model, bonus, values, q)
            for p in range(pairs):
                q[p] = min(q[p], cap)
            best_of(q, values)
            for a in range(pairs // states):
                for s in range(states):
                    policy[h, a * states + s] = f32(q[a * states + s] == values[s])
            for s in range(states):
                values[s] *= f32(1) + f32(1) / cap
        play(truth, initial, policy, *seen)
    forward(model, starts / starts.sum(), expert, d)
    forward(truth, initial, expert, true_d)
    return np.abs(d - true_d).sum()


@single
def oal_run(truth, initial, target, rewards, episodes):
    """Returns the true value of the mixture."""
    (horizon, pairs), states = target.shape, len(initial)
    actions, seen = pairs // states, blank(states, pairs, horizon)
    _, visits, starts, model, path = seen
    w, q, d, played, total, policy = np.zeros((6, horizon, pairs), f32)
    policy[:] = 1 / actions
    bonus, values = np.zeros(pairs, f32), np.zeros(states, f32)
    confidence = f32(np.log(target.size * episodes / 0.1))
    reward_step = f32(np.sqrt(pairs / (2 * episodes)))
    policy_step = f32(np.sqrt(2 * np.log(actions) / episodes) / horizon)
    for _ in range(episodes):
        for p in range(pairs):
            bonus[p] = np.sqrt(confidence / max(visits[p], f32(1)))
        forward(model, starts / starts.sum(), policy, d)
        values[:] = 0
        for h in range(horizon - 1, -1, -1):
            back_up(model, w[h], values, q[h])
            values[:] = 0
            for a in range(actions):
                for s in range(states):
                    q[h, a * states + s] += bonus[a * states + s]
                    values[s] += policy[h, a * states + s] * q[h, a * states + s]
        for h in range(horizon):
            for p in range(pairs):
                w[h, p] = min(max(w[h, p] + reward_step * (target[h, p] - d[h, p]), f32(0)), f32(1))
                policy[h, p] *= np.exp(policy_step * q[h, p])
            values[:] = 0
            for a in range(actions):
                for s in range(states):
                    values[s] += policy[h, a * states + s]
            for a in range(actions):
                for s in range(states):
                    policy[h, a * states + s] /= values[s]
        play(truth, initial, policy, *seen)
        forward(truth, initial, policy, d)
        total += d
        for h in range(horizon):
            for p in range(path[h], pairs, states):
                played[h, p] += policy[h, p]
    return (total * rewards).sum() / episodes


@parallel
def ogd(kernels, initial, targets, iterations):
    results = np.zeros(len(kernels))
    for i in numba.prange(len(kernels)):
        results[i] = ogd_run(kernels[i], initial, targets[i], iterations)
    return results


@parallel
def rf_express(kernels, initial, experts, episodes, scale):
    results = np.zeros(len(kernels))
    for i in numba.prange(len(kernels)):
        results[i] = rf_express_run(kernels[i], initial, experts[i], episodes, scale)
    return results


@parallel
def oal(kernels, initial, targets, rewards, episodes):
    results = np.zeros(len(kernels))
    for i in numba.prange(len(kernels)):
        results[i] = oal_run(kernels[i], initial, targets[i], rewards[i], episodes)
    return results
