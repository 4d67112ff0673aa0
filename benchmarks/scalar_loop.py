"""Q-learning as a compiled scalar loop: the speed that a table allows on one core."""

import numba
import numpy as np


@numba.njit(inline="always")
def _next(x: np.uint64) -> np.uint64:
    x ^= x << np.uint64(13)
    x ^= x >> np.uint64(7)
    return x ^ (x << np.uint64(17))


@numba.njit(nogil=True)
def learn(
    q: np.ndarray,
    count: np.ndarray,
    next_state: np.ndarray,
    reward: np.ndarray,
    discount: np.ndarray,
    length: np.ndarray,
    terminated: np.ndarray,
    start: int,
    max_steps: int,
    actors: int,
    alpha: float,
    epsilon: float,
    budget: int,
    seed: int,
) -> int:
    """Learn one task in place, on a packed table, and return the number of decisions.

    It does a little less than the library: it keeps no visit counts, and lets an option run
    past the time limit.
    """
    random = np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    threshold = np.uint64(epsilon * 2.0**32)
    rate = np.float32(alpha)
    states, times = np.full(actors, start, np.uint32), np.zeros(actors, np.int32)
    steps = decisions = actor = 0
    while steps < budget:
        state = states[actor]
        random = _next(random)
        if random >> np.uint64(32) < threshold:
            column = (random & np.uint64(0xFFFF)) * np.uint64(count[state]) >> np.uint64(16)
        else:
            column, best, ties = np.uint64(0), q[state, 0], np.uint64(1)
            for other in range(1, count[state]):
                if q[state, other] > best:
                    column, best, ties = np.uint64(other), q[state, other], np.uint64(1)
                elif q[state, other] == best:
                    ties += np.uint64(1)
                    random = _next(random)
                    if (random >> np.uint64(32)) * ties >> np.uint64(32) == 0:
                        column = np.uint64(other)
        reached = np.uint32(next_state[state, column])
        target = reward[state, column]
        if not terminated[state, column]:
            best = q[reached, 0]
            for other in range(1, count[reached]):
                best = max(best, q[reached, other])
            target += discount[state, column] * best
        q[state, column] += rate * (target - q[state, column])
        steps += length[state, column]
        times[actor] += length[state, column]
        if terminated[state, column] or times[actor] >= max_steps:
            reached, times[actor] = np.uint32(start), 0
        states[actor] = reached
        actor = 0 if actor + 1 == actors else actor + 1
        decisions += 1
    return decisions
