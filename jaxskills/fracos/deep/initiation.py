"""Where deep options can start: a classifier on a latent space, with a VAE and GANs if asked."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from numpy.typing import NDArray

from jaxskills.agents.deep.learning import generator
from jaxskills.agents.deep.network import Network
from jaxskills.agents.networks import flat, masked

T = TypeVar("T")

LATENT = 20  # the VAE's size, as in the authors' program
_UNITS = 64
_NOISE = 16
_PER_CLASS = 16  # examples of each cluster in a gradient step
_VAE_BATCH = 32


class Examples(NamedTuple):
    """The states of each cluster. The last class is the background: every state that was seen."""

    points: jax.Array  # [states, features]
    members: Any  # [states + fractures] their rows, class after class
    sizes: Any  # [classes]

    def draw(self, key: jax.Array) -> jax.Array:
        """Equally many of each class, [classes, _PER_CLASS, features]."""
        first = jnp.cumsum(self.sizes) - self.sizes
        within = jax.random.randint(key, (len(first), _PER_CLASS), 0, self.sizes[:, None])
        return self.points[self.members[first[:, None] + within]]


def latent(policy: Network, vae: Network | None, obs: jax.Array) -> jax.Array:
    """What the classifier reads of a batch of observations."""
    return policy.embed(policy.encode(obs)) if vae is None else vae.output("mean", obs)


def can_start(classifier: Network, points: jax.Array) -> jax.Array:
    """[batch, options]: where a state is likelier among the cluster's than among all states."""
    logits = classifier.output("class", points)
    return logits[:, :-1] > logits[:, -1:]


def fit_classifier(
    key: jax.Array,
    points: NDArray[np.floating],
    option: NDArray[np.integer],
    options: int,
    steps: int,
    gan: bool,
) -> Network:
    """Learn each state's `option`, or -1, with every class equally likely."""
    centre, spread = points.mean(axis=0), points.std(axis=0)
    spread += 0.1 * spread.mean() + 1e-6  # so that an almost silent unit is not made loud
    members = [np.flatnonzero(option == k) for k in range(options)] + [np.arange(len(option))]
    sizes = np.array([len(x) for x in members])
    examples = Examples((points - centre) / spread, np.concatenate(members), sizes)
    rng, shape, (gan_key, key) = generator(key), points.shape[1:], jax.random.split(key)
    generators = fit_gans(gan_key, examples, steps) if gan else None
    start = Network.new(rng, shape, "none", _UNITS, {"class": (options + 1, 0.01)})
    fitted = jax.device_get(_fit_classifier(key, start, examples, generators, steps))
    # Standardising is folded into the first layer.
    weights = fitted.hidden[0] / spread[:, None]
    return fitted.replace(hidden=(weights, fitted.hidden[1] - centre @ weights))


@jax.jit
def _fit_classifier(
    key: jax.Array, start: Network, examples: Examples, generators: Network | None, steps: int
) -> Network:
    exists = examples.sizes > 0

    def loss(classifier: Network, key: jax.Array) -> jax.Array:
        real_key, fake_key = jax.random.split(key)
        points = examples.draw(real_key)
        if generators is not None:
            points = jnp.concatenate([points, generate(fake_key, generators)], axis=1)
        logits = classifier.output("class", lax.collapse(points, 0, 2))
        log_probs = jax.nn.log_softmax(masked(logits, exists))
        own = jnp.diagonal(log_probs.reshape(*points.shape[:2], -1).mean(axis=1))
        return -own.mean(where=exists)

    return _minimise(key, loss, start, optax.adamw(1e-3, weight_decay=1.0), steps)


def fit_gans(key: jax.Array, examples: Examples, steps: int) -> Network:
    """A generator for each class, stacked (Goodfellow et al. 2014, non-saturating)."""
    rng, features = generator(key), examples.points.shape[1]
    pairs = [
        (
            Network.new(rng, (_NOISE,), "none", _UNITS, {"point": (features, 1.0)}),
            Network.new(rng, (features,), "none", _UNITS, {"real": (1, 1.0)}),
        )
        for _ in examples.sizes
    ]
    return _fit_gans(key, jax.tree.map(lambda *x: np.stack(x), *pairs), examples, steps)


@jax.jit
def _fit_gans(key: jax.Array, start: Any, examples: Examples, steps: int) -> Network:
    judge = jax.vmap(lambda critic, points: critic.output("real", points))

    def loss(pair: tuple[Network, Network], key: jax.Array) -> jax.Array:
        (generators, critics), (real_key, fake_key) = pair, jax.random.split(key)
        real, fake = examples.draw(real_key), generate(fake_key, generators)
        telling = judge(critics, real), -judge(critics, lax.stop_gradient(fake))
        fooling = judge(lax.stop_gradient(critics), fake)
        return -jax.nn.log_sigmoid(jnp.stack([*telling, fooling])).sum() / _PER_CLASS

    return _minimise(key, loss, start, optax.adam(2e-3, b1=0.5), steps)[0]


def generate(key: jax.Array, generators: Network) -> jax.Array:
    """Invented points of each class, [classes, _PER_CLASS, features]."""
    noise = jax.random.normal(key, (len(generators.hidden[1]), _PER_CLASS, _NOISE), jnp.float32)
    return jax.vmap(lambda network, noise: network.output("point", noise))(generators, noise)


def fit_vae(key: jax.Array, obs: NDArray[Any], for_frames: bool, steps: int) -> Network:
    """The encoder of a VAE (Kingma and Welling 2013), with the heads `mean` and `log_variance`."""
    rng, heads = generator(key), {"mean": (LATENT, 1.0), "log_variance": (LATENT, 0.01)}
    encoder = Network.new(rng, obs.shape[1:], "small" if for_frames else "mlp", 128, heads)
    decoder = Network.new(rng, (LATENT,), "none", 128, {"obs": (obs[0].size, 0.1)})
    return _fit_vae(key, (encoder, decoder), obs, 1 / 255 if for_frames else 1.0, steps)


@jax.jit
def _fit_vae(key: jax.Array, start: Any, obs: jax.Array, scale: float, steps: int) -> Network:
    def loss(pair: tuple[Network, Network], key: jax.Array) -> jax.Array:
        (encoder, decoder), (row_key, noise_key) = pair, jax.random.split(key)
        batch = obs[jax.random.randint(row_key, (_VAE_BATCH,), 0, len(obs))]
        hidden = encoder.embed(encoder.encode(batch))
        mean, log_variance = encoder.head("mean", hidden), encoder.head("log_variance", hidden)
        noise = jax.random.normal(noise_key, mean.shape, mean.dtype)
        code = mean + jnp.exp(log_variance / 2) * noise
        # Errors count as those of a Gaussian with a standard deviation of 0.1.
        error = 50 * jnp.square(decoder.output("obs", code) - flat(batch, 1) * scale).sum()
        return (error + (mean**2 + jnp.exp(log_variance) - log_variance - 1).sum() / 2) / _VAE_BATCH

    return _minimise(key, loss, start, optax.adam(1e-3), steps)[0]


def _minimise(
    key: jax.Array, loss: Callable[[T, jax.Array], jax.Array], start: T, optimiser: Any, steps: int
) -> T:
    def step(number: jax.Array, carry: tuple[T, Any]) -> tuple[T, Any]:
        params, state = carry
        gradient = jax.grad(loss)(params, jax.random.fold_in(key, number))
        change, state = optimiser.update(gradient, state, params)
        return optax.apply_updates(params, change), state

    fitted: T = lax.fori_loop(0, steps, step, (start, optimiser.init(start)))[0]
    return fitted
