"""The default OGAP on `mixture` as plain Numba loops, laid out as in `compiled`."""

import numba
import numpy as np

from bench.compiled import WIDTH, exp, f32, inline, parallel, pick, single

H, S, A, D, M = 10, 30, 4, 6, 8


@inline
def combine(weights, rows, out):
    """Σ_i weights[i] rows[i], for an even number of rows."""
    out[:] = 0
    for i in range(0, len(rows), 2):
        first, second = weights[i], weights[i + 1]
        for p in range(len(out)):
            out[p] += first * rows[i, p] + second * rows[i + 1, p]


@inline
def regress(stack, regressor, target, projected, gain):
    """Potter's update of θ̂ (row 0), and of the factor of Λ⁻¹ below it."""
    total = f32(1)
    for k in range(D + 1):
        projected[k] = 0
        for j in range(D):
            projected[k] += stack[k, j] * regressor[j]
        total += projected[k] ** 2 if k else f32(0)
    combine(projected[1:], stack[1:], gain)
    damping = f32(1) / (total + np.sqrt(total))
    for k in range(D + 1):
        size = projected[k] * damping if k else (projected[0] - target) / total
        for j in range(D):
            stack[k, j] -= size * gain[j]


@inline
def climb(q, logits, policy, gaps, h, best):
    widest = f32(0)
    best[:] = q[:S]
    for a in range(1, A):
        for s in range(S):
            best[s] = max(best[s], q[a * S + s])
    for a in range(A):
        for s in range(S):
            q[a * S + s] -= best[s]
            widest = min(widest, q[a * S + s])
    gaps[h] += widest * widest
    rate = f32(3) / np.sqrt(gaps[h])
    best[:] = -1e30
    for a in range(A):
        for s in range(S):
            logits[a * S + s] += rate * q[a * S + s]
            best[s] = max(best[s], logits[a * S + s])
    for a in range(A):
        for s in range(S):
            logits[a * S + s] -= best[s]
    for p in range(WIDTH):
        weight = exp(max(logits[p], f32(-32)) * f32(1 / 32))
        for _ in range(5):
            weight *= weight
        policy[p] = weight
    best[:] = 0
    for a in range(A):
        for s in range(S):
            best[s] += policy[a * S + s]
    for a in range(A):
        for s in range(S):
            policy[a * S + s] /= best[s]


@single
def ogap_run(phi, psi, truth, target, episodes):
    """φ is [S', D * WIDTH], ψ [M, WIDTH] and the truth [H, S', WIDTH]. Returns the mixture's D_R."""
    logits, policy = np.zeros((H, WIDTH), f32), np.full((H, WIDTH), 1 / A, f32)
    played, total = np.zeros((H, WIDTH), f32), np.zeros((H, WIDTH), f32)
    mu, stacks = np.zeros((H, M), f32), np.zeros((H, D + 1, D), f32)
    gaps, gradients = np.full(H, 1e-12, f32), np.full(H, 1e-12, f32)
    features, projected = np.zeros((D, WIDTH), f32), np.zeros((D + 1, WIDTH), f32)
    q, values, scaled = np.zeros(WIDTH, f32), np.zeros(S, f32), np.zeros(S, f32)
    path, pairs, short = np.zeros(H + 1, np.int64), np.zeros(H, np.int64), np.zeros((2, D + 1), f32)
    for j in range(D):
        stacks[:, j + 1, j] = 1

    for _ in range(episodes):
        values[:], values[0], q[:] = 0, 1, 0
        for h in range(H):
            pairs[h] = pick(policy[h], path[h], S, A) * S + path[h]
            path[h + 1] = pick(truth[h].ravel(), pairs[h], WIDTH, S)
            for a in range(A):
                played[h, a * S + path[h]] += policy[h, a * S + path[h]]
                for s in range(S):
                    q[a * S + s] = values[s] * policy[h, a * S + s]
            for p in range(WIDTH):
                total[h, p] += q[p]
            for t in range(S):
                mass = f32(0)
                for p in range(WIDTH):
                    mass += truth[h, t, p] * q[p]
                values[t] = mass if mass > f32(1e-12) else f32(0)  # Subnormal numbers are slow.

        values[:] = 0
        for h in range(H - 1, -1, -1):
            low, high = values.min(), values.max()
            centre, radius = (high + low) / f32(2), max((high - low) / f32(2), f32(1e-6))
            for s in range(S):
                scaled[s] = (values[s] - centre) / radius
            combine(scaled, phi, features.ravel())
            for k in range(D + 1):
                combine(stacks[h, k], features, projected[k])
            combine(mu[h], psi, q)
            for p in range(WIDTH):
                squares = f32(0)
                for k in range(1, D + 1):
                    squares += projected[k, p] * projected[k, p]
                bound = projected[0, p] + f32(0.5) * np.sqrt(squares)
                q[p] += centre + radius * min(max(bound, f32(-1)), f32(1))
            values[:] = 0
            for a in range(A):
                for s in range(S):
                    values[s] += policy[h, a * S + s] * q[a * S + s]
            regress(stacks[h], features[:, pairs[h]], scaled[path[h + 1]], short[0], short[1, :D])
            climb(q, logits[h], policy[h], gaps, h, scaled)

            length = f32(0)
            for m in range(M):
                gradients[h] += (target[h, m] - psi[m, pairs[h]]) ** 2
            for m in range(M):
                mu[h, m] += (target[h, m] - psi[m, pairs[h]]) / np.sqrt(gradients[h])
                length += mu[h, m] ** 2
            for m in range(M):
                mu[h, m] /= max(np.sqrt(length), f32(1))

    errors = (total.reshape(H, 1, WIDTH) * psi).sum(2) / episodes - target
    return np.sqrt(M * (errors**2).sum(1)).sum()


@parallel
def ogap(phis, psis, truths, targets, episodes):
    results = np.zeros(len(phis))
    for i in numba.prange(len(phis)):
        results[i] = ogap_run(phis[i], psis[i], truths[i], targets[i], episodes)
    return results
