"""Rewriting trajectories of primitive actions with the options that would have taken them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxskills.agents.trajectories import Trajectories
from jaxskills.hardware import in_batches, select
from jaxskills.options import OptionSet, executor
from jaxskills.options.contract import View

_BATCH, _CHUNK = 2048, 64


def parse(options: OptionSet, steps: Trajectories) -> Trajectories:
    """Each episode in the fewest decisions. An option stands for steps that it takes exactly."""
    flat = np.ascontiguousarray(steps.obs).reshape(len(steps.obs), -1)
    _, first, seen = np.unique(
        flat.view(f"V{flat[0].nbytes}")[:, 0], return_index=True, return_inverse=True
    )
    views, available = in_batches(partial(_look, options), _BATCH, steps.obs[first])
    start, option = np.nonzero(available[seen])
    lengths = np.zeros(0, int)
    if len(start):
        last = np.append(np.diff(steps.episode) != 0, True)
        record = jax.device_put((views, seen, steps.choice, last))
        lengths = in_batches(
            partial(_follow, options, *record), _BATCH, start, option + options.num_actions
        )

    # Backwards, the fewest decisions from each step to the end. A tie goes to the later option.
    total = len(steps.choice)
    fewest, jump, choice = [0] * (total + 1), [1] * total, steps.choice.tolist()
    covers = np.column_stack([start, option + options.num_actions, lengths])[lengths > 1].tolist()
    for step in reversed(range(total)):
        fewest[step] = fewest[step + 1] + 1
        while covers and covers[-1][0] == step:
            _, its_choice, length = covers.pop()
            if fewest[step + length] + 1 < fewest[step]:
                fewest[step], jump[step], choice[step] = (
                    fewest[step + length] + 1,
                    length,
                    its_choice,
                )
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


@jax.jit
def _look(options: OptionSet, obs: jax.Array) -> tuple[View, jax.Array]:
    def look(obs: jax.Array) -> tuple[View, jax.Array]:
        view = options.view(obs, jnp.int32(-1))
        return view, options.available(view)

    return lax.map(look, obs, batch_size=_CHUNK)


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
