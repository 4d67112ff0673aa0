"""Rewriting trajectories of primitive actions with the options that would have taken them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxskills.agents.trajectories import Trajectories
from jaxskills.hardware import in_batches, select
from jaxskills.options import OptionSet, executor, observations
from jaxskills.options.contract import View

_BATCH = 2048


def parse(options: OptionSet, steps: Trajectories) -> Trajectories:
    """Each episode in the fewest decisions. An option stands for steps that it takes exactly."""
    covers, total = _covers(options, steps).tolist(), len(steps.choice)
    # Backwards, the fewest decisions from each step to the end. A tie goes to the later option.
    fewest, jump, choice = [0] * (total + 1), [1] * total, steps.choice.tolist()
    for step in reversed(range(total)):
        fewest[step] = fewest[step + 1] + 1
        while covers and covers[-1][0] == step:
            _, its_choice, length = covers.pop()
            if (decisions := fewest[step + length] + 1) < fewest[step]:
                fewest[step], jump[step], choice[step] = decisions, length, its_choice
    kept = [0]
    while (following := kept[-1] + jump[kept[-1]]) < total:
        kept.append(following)
    return steps.replace(
        episode=steps.episode[kept],
        state=steps.state[kept],
        obs=steps.obs[kept],
        choice=np.array(choice, np.int32)[kept],
        length=np.array(jump, np.int32)[kept],
    )


def _covers(options: OptionSet, steps: Trajectories) -> np.ndarray:
    """Rows of (step, choice, length), by step, where an option takes several recorded steps."""
    flat = np.ascontiguousarray(steps.obs).reshape(len(steps.obs), -1)
    as_bytes = flat.view(f"V{flat[0].nbytes}")[:, 0]
    _, first, seen = np.unique(as_bytes, return_index=True, return_inverse=True)
    views, available = in_batches(partial(observations.look, options), _BATCH, steps.obs[first])
    start, option = np.nonzero(available[seen])
    choice, lengths = option + options.num_actions, np.zeros(0, int)
    if len(start):
        last = np.append(np.diff(steps.episode) != 0, True)
        record = jax.device_put(jax.tree.map(_padded, (views, seen, steps.choice, last)))
        lengths = in_batches(partial(_follow, options, *record), _BATCH, start, choice)
    return np.column_stack([start, choice, lengths])[lengths > 1]


def _padded(rows: np.ndarray) -> np.ndarray:
    """Repeated up to a power of two, so that like records share a compiled program."""
    size = max(4096, 1 << (len(rows) - 1).bit_length())
    return np.resize(rows, (size, *rows.shape[1:]))


@jax.jit
def _follow(
    options: OptionSet,
    views: View,
    seen: jax.Array,
    actions: jax.Array,
    last: jax.Array,
    starts: jax.Array,
    choices: jax.Array,
) -> jax.Array:
    """The steps that each choice takes from its start, or 0 if it strays from the record."""
    key = jax.random.key(0)

    def view(step: jax.Array) -> View:
        return jax.tree.map(lambda x: x[seen[step]], views)

    def follow(start: jax.Array, choice: jax.Array) -> jax.Array:
        def step(run: executor.Run) -> executor.Run:
            now = start + run.outcome.length
            outcome = executor.extend(run.outcome, jnp.float32(0), last[now], 1)
            ran = executor.advance(options, run, outcome, False, view(now + 1), key)
            strayed = run._replace(outcome=executor.nothing_yet(), done=jnp.bool_(True))
            return select(run.action == actions[now], ran, strayed)

        first = executor.begin(options, view(start), choice, key)
        return lax.while_loop(lambda run: ~run.done, step, first).outcome.length

    return jax.vmap(follow)(starts, choices)
