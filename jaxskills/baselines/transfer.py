"""Carrying PPO's networks, not options, from the source tasks to a new one.

Each is a `Model` that `begin`s with no task and takes in what it learned `after` each.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxskills.agents import ppo, training
from jaxskills.agents.networks import MLP, Model, Start, initialise, product
from jaxskills.hyperparameters import PPO
from jaxskills.options import SemiMDP

ATTEMPTS = 3


class Transferring(Model):
    @classmethod
    def begin(cls, key: jax.Array, features: int, networks: Sequence[MLP], tasks: int) -> Self:
        """The model before the first of `tasks` source tasks."""
        raise NotImplementedError

    def after(self, weights: Any) -> Self:
        """The model once a task has trained its parameters to `weights`."""
        raise NotImplementedError


class FineTuned(Transferring):
    """Transfer-PPO: each task starts from the last one's policy and critic."""

    weights: Any

    @classmethod
    def begin(cls, key: jax.Array, features: int, networks: Sequence[MLP], tasks: int) -> Self:
        vector, unravel = initialise(key, features, *networks)
        return cls(unravel(vector))

    def start(self, key: jax.Array, features: int, networks: Sequence[MLP], gain: Any) -> Start:
        return ravel_pytree(self.weights)

    def after(self, weights: Any) -> Self:
        return self.replace(weights=weights)


class Layer(NamedTuple):
    """One layer of a column. The first has no laterals."""

    kernel: Any  # [inputs, units]
    bias: Any  # [units]
    lateral: Any  # [tasks * inputs, units] from the frozen columns' layer below


class Progressive(Transferring):
    """Progressive networks (Rusu et al. 2016, equation 1): a new column for each task, which also
    reads the hidden layers of all earlier columns. Those are frozen.

    The frozen columns are kept side by side as one wide network, with zeros for tasks to come.
    """

    frozen: Any  # for the policy and the critic, each hidden layer's wide (kernel, bias)
    count: Any  # [] the columns so far

    @classmethod
    def begin(cls, key: jax.Array, features: int, networks: Sequence[MLP], tasks: int) -> Self:
        def wide(network: MLP) -> list[tuple[np.ndarray, np.ndarray]]:
            sizes = [features, *(tasks * size for size in network.layers)]
            return [(np.zeros(x, np.float32), np.zeros(x[1], np.float32)) for x in pairwise(sizes)]

        return cls([wide(network) for network in networks], np.int32(0))

    def start(self, key: jax.Array, features: int, networks: Sequence[MLP], gain: Any) -> Start:
        def spread(network: MLP, frozen: Any) -> list[Layer]:
            below = [0, *(len(bias) for _, bias in frozen)]
            layers = []
            for (inputs, units), lateral in zip(network.shapes(features), below, strict=True):
                size = np.sqrt(2 / (inputs + lateral + units), dtype=np.float32)
                kernel, laterals = np.full((inputs, units), size), np.full((lateral, units), size)
                layers.append(Layer(kernel, np.zeros(units, np.float32), laterals))
            return [*layers[:-1], jax.tree.map(lambda x: x * gain, layers[-1])]

        scale, unravel = ravel_pytree([spread(*x) for x in zip(networks, self.frozen, strict=True)])
        return scale * jax.random.normal(key, scale.shape, jnp.float32), unravel

    def run(self, number: int, network: MLP, params: Any, x: jax.Array) -> jax.Array:
        old, x = x, product(x, params[0].kernel) + params[0].bias
        for (kernel, bias), layer in zip(self.frozen[number], params[1:], strict=True):
            old = jax.nn.relu(old @ kernel + bias)
            x = product(jax.nn.relu(x), layer.kernel) + product(old, layer.lateral) + layer.bias
        return x

    def after(self, weights: Any) -> Self:
        frozen, k = jax.tree.map(np.array, self.frozen), int(self.count)
        for wide, column in zip(frozen, weights, strict=True):
            for (kernel, bias), layer in zip(wide, column[:-1], strict=True):
                inputs, units = layer.kernel.shape
                own = slice(k * units, (k + 1) * units)
                bias[own] = layer.bias
                # Laterals from columns that did not exist yet stay at zero.
                rows = np.vstack([layer.lateral[: k * inputs], layer.kernel])
                kernel[: len(rows), own] = rows
        return self.replace(frozen=frozen, count=np.int32(k + 1))


class Scores(NamedTuple):
    """What one layer learns on a task."""

    new: Any  # [inputs, units]
    mixture: Any  # [tasks + 1] the logits of the earlier tasks' scores and, last, the new ones
    log_gain: Any  # [] the last layer's scales the output, as masks alone cannot


class ModulatingMask(Transferring):
    """Modulating masks with a linear combination (Ben-Iwhiwhu et al. 2023, Mask_LC).

    The weights are random and fixed, and a task keeps those whose score is positive. Its scores
    are a learned mixture, for each layer, of new ones and those of the earlier tasks.
    """

    backbone: Any  # for the policy and the critic, each layer's weights
    earlier: Any  # likewise, each layer's scores on earlier tasks, [tasks, inputs, units]
    count: Any  # [] the tasks so far

    @classmethod
    def begin(cls, key: jax.Array, features: int, networks: Sequence[MLP], tasks: int) -> Self:
        # Signed constants (Ramanujan et al. 2020), scaled for the half that a mask keeps.
        shapes = [network.shapes(features) for network in networks]
        sizes = [[np.full(x, 2 / np.sqrt(x[0]), np.float32) for x in each] for each in shapes]
        size, unravel = ravel_pytree(sizes)
        backbone = unravel(size * jax.random.rademacher(key, size.shape, jnp.float32))
        earlier = jax.tree.map(lambda x: np.zeros((tasks, *x.shape), np.float32), backbone)
        return cls(backbone, earlier, np.int32(0))

    def start(self, key: jax.Array, features: int, networks: Sequence[MLP], gain: Any) -> Start:
        def bounds(earlier: Any) -> Scores:
            tasks, inputs, units = earlier.shape
            new = np.full((inputs, units), inputs**-0.5, np.float32)
            return Scores(new, np.zeros(tasks + 1, np.float32), np.float32(0))

        bound, unravel = ravel_pytree(jax.tree.map(bounds, self.earlier))
        return bound * jax.random.uniform(key, bound.shape, jnp.float32, -1, 1), unravel

    def combined(self, scores: Scores, earlier: jax.Array) -> jax.Array:
        task = np.arange(len(earlier) + 1)
        share = jax.nn.softmax(scores.mixture, where=(task < self.count) | (task == len(earlier)))
        return jnp.tensordot(share[:-1], earlier, 1) + share[-1] * scores.new

    def weights(self, number: int, params: Any) -> list[jax.Array]:
        kept, layers = [], zip(params, self.earlier[number], self.backbone[number], strict=True)
        for scores, earlier, fixed in layers:
            score = self.combined(scores, earlier)
            # The gradient passes straight through the threshold.
            kept.append(fixed * ((score > 0) + (score - lax.stop_gradient(score))))
        return kept

    def run(self, number: int, network: MLP, params: Any, x: jax.Array) -> jax.Array:
        for depth, weights in enumerate(self.weights(number, params)):
            x = product(jax.nn.relu(x) if depth else x, weights)
        return x * jnp.exp(params[-1].log_gain)

    def after(self, weights: Any) -> Self:
        def kept(earlier: Any, scores: Scores) -> jax.Array:
            return jnp.asarray(earlier).at[self.count].set(self.combined(scores, earlier))

        earlier = jax.tree.map(kept, self.earlier, weights)
        return self.replace(earlier=earlier, count=np.int32(self.count + 1))


class Carried(NamedTuple):
    model: Transferring
    attempts: list[int]  # for each source task
    solved: list[bool]
    steps: int


def learn_in_turn(
    key: jax.Array,
    kind: type[Transferring],
    tasks: Sequence[SemiMDP],
    settings: PPO,
    evaluate_at: Any,
    patience: int = 0,
) -> Carried:
    """Take a model through the source tasks. One that no attempt solves leaves it unchanged."""
    return learn_each_in_turn([key], kind, tasks, settings, evaluate_at, patience)[0]


def learn_each_in_turn(
    keys: Sequence[jax.Array],
    kind: type[Transferring],
    tasks: Sequence[SemiMDP],
    settings: PPO,
    evaluate_at: Any,
    patience: int = 0,
) -> list[Carried]:
    """`learn_in_turn` for each key, side by side on an accelerator."""
    example = training.example(tasks[0])
    start = example.obs.size, ppo.networks_for(settings, example.mask.size), len(tasks)
    each = [Carried(kind.begin(jax.random.fold_in(key, 0), *start), [], [], 0) for key in keys]
    task_keys = [jax.random.split(jax.random.fold_in(key, 1), len(tasks)) for key in keys]
    common = settings, training.check_budget(evaluate_at, settings), patience
    for number, task in enumerate(tasks):
        each = [x._replace(attempts=[*x.attempts, 0], solved=[*x.solved, False]) for x in each]
        for attempt in range(1, ATTEMPTS + 1):
            unsolved = [i for i, x in enumerate(each) if not x.solved[-1]]
            runs = [
                (jax.random.fold_in(task_keys[i][number], attempt), task, *common, each[i].model)
                for i in unsolved
            ]
            for i, result in zip(unsolved, training.train_each(ppo.train, runs), strict=True):
                model, attempts, solved, steps = each[i]
                attempts[-1], solved[-1] = attempt, bool(result.curve.terminated[-1])
                model = model.after(result.weights) if solved[-1] else model
                each[i] = Carried(model, attempts, solved, steps + int(result.steps))
    return each
