"""What users wait for at each interface: Gymnasium, the host bridge, a script and the command."""

import tempfile
from functools import partial
from typing import Any

import commands
import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.wrappers import GymnaxToGymWrapper
from measure import TWICE, Comparison, Run, heading, installed, python, row

import envs_jax
from jaxskills import gym, options

DECISIONS = 2000
# Whole programs that train PPO on CartPole, each with its library's own 64x64 networks.
SCRIPT_STEPS = 65_536
_STABLE = f"""
from stable_baselines3.common.env_util import make_vec_env
worlds = make_vec_env("CartPole-v1", 4)
settings = dict(n_steps=128, n_epochs=8, batch_size=64, device="cpu")
PPO("MlpPolicy", worlds, **settings).learn({SCRIPT_STEPS})
"""
SCRIPTS = {
    None: f"""
import gymnax, jax
from jaxskills import options
from jaxskills.agents import ppo
from jaxskills.hyperparameters import PPO
settings = PPO(4, 128, 8, 8, policy_layers=(64, 64), critic_layers=(64, 64))
smdp = options.semi_mdp(*gymnax.make("CartPole-v1"))
jax.block_until_ready(ppo.train(jax.random.key(0), smdp, settings, {SCRIPT_STEPS}))
""",
    "rejax": f"""
import gymnax, jax, rejax
env, params = gymnax.make("CartPole-v1")
six = env.step
env.step = lambda *x: (lambda o, s, r, a, b, i: (o, s, r, a | b, i))(*six(*x))
settings = dict(num_envs=4, num_steps=128, num_epochs=8, num_minibatches=8)
steps = dict(total_timesteps={SCRIPT_STEPS}, eval_freq={SCRIPT_STEPS}, skip_initial_evaluation=True)
ppo = rejax.PPO.create(env=env, env_params=params, **settings, **steps)
ppo = ppo.replace(eval_callback=lambda *_: ())
jax.block_until_ready(jax.jit(ppo.train)(jax.random.PRNGKey(0)))
""",
    "SBX": "from sbx import PPO" + _STABLE,
    "Stable-Baselines3": "from stable_baselines3 import PPO" + _STABLE,
}
STARTS = {
    "`import jax`": ("-c", "import jax"),
    "`import jaxskills.options`": ("-c", "import jaxskills.options"),
    "`import gymnax`": ("-c", "import gymnax"),
    "`import envs_jax`": ("-c", "import envs_jax"),
    "`jaxskills --help`": ("-m", "jaxskills", "--help"),
}


class Lean(options.OptionSet):
    """Eight pushes towards the side where the pole leans."""

    num_options, max_length = 1, 8

    def act(self, view: jax.Array, cursor: Any, key: jax.Array) -> options.Move:
        return options.Move(jnp.int32(view[2] > 0), cursor, stop=False)


def stepper(env: gymnasium.Env, first: int = 0, count: int | None = None) -> Run:
    """A run of random choices, from `first` and below `count`, which counts primitive steps."""
    actions = np.random.default_rng(0).integers(first, count or env.action_space.n, DECISIONS)

    def run() -> int:
        steps = 0
        env.reset(seed=0)
        for action in actions.tolist():
            *_, terminated, truncated, info = env.step(action)
            steps += info.get("length", 1)
            if terminated or truncated:
                env.reset()
        return steps

    return run


def bridged(actors: int) -> tuple[Run, Run]:
    """Copies of CartPole over the host bridge, and in Gymnasium's own vector environment."""
    actions = np.random.default_rng(0).integers(2, size=(max(DECISIONS // actors, 30), actors))
    (env, params), key = envs_jax.from_gymnasium("CartPole-v1"), jax.random.key(0)
    vector = gymnasium.make_vec("CartPole-v1", actors, vectorization_mode="sync")
    vector.reset(seed=0)

    def step(state: Any, action: jax.Array) -> tuple[Any, jax.Array]:
        obs, state, *_ = env.step(key, state, action, params)
        return state, obs

    @jax.jit
    def ours() -> jax.Array:
        start = jax.vmap(env.reset, (0, None))(jax.random.split(key, actors), params)[1]
        return jax.lax.scan(jax.vmap(step), start, actions)[1]

    return (
        lambda: ours().block_until_ready().size // 4,
        lambda: sum(len(vector.step(x)[0]) for x in actions),
    )


def environments() -> None:
    targets = {"minigrid": TWICE, "gymnax's wrapper": TWICE, "Gymnasium alone": None}
    table = Comparison("Primitive steps a second through Gymnasium", targets)
    peers = {}
    if installed("minigrid"):
        from minigrid.wrappers import ImgObsWrapper

        theirs = gymnasium.make("MiniGrid-FourRooms-v0", agent_view_size=5, max_steps=361)
        peers["minigrid"] = stepper(ImgObsWrapper(theirs), count=3)
    ours = partial(gymnasium.make, "jaxskills/MiniGridFourRooms-v0")
    long = options.macros([[2] * 8, [0] + [2] * 7, [1] + [2] * 7], 3)
    table.measure("MiniGrid", stepper(ours()), peers, 3)
    table.measure("MiniGrid, options of 8", stepper(ours(options=long), 3), peers, 3)

    pole, twitch = gymnax.make("CartPole-v1"), options.macros([[0, 1] * 4, [1, 0] * 4], 2)
    bare = partial(gymnasium.make, "CartPole-v1")
    alone = {"Gymnasium alone": stepper(bare())}
    peers = alone | {"gymnax's wrapper": stepper(GymnaxToGymWrapper(*pole))}
    table.measure("`from_gymnax`, CartPole", stepper(gym.from_gymnax(*pole)), peers, 3)
    table.measure("The same, options of 8", stepper(gym.from_gymnax(*pole, twitch), 2), peers, 3)
    wrapped = gym.WithOptions(bare(), twitch)
    table.measure("`WithOptions`, CartPole", stepper(wrapped, count=2), alone, 3)
    table.measure("The same, options of 8", stepper(wrapped, 2), alone, 3)
    seeing = gym.WithOptions(bare(), Lean(2))
    table.measure("The same, options of 8 that observe", stepper(seeing, 2), alone, 3)
    for actors in 1, 8, 100:
        ours, vector = bridged(actors)
        table.measure(
            f"Host bridge, CartPole, {actors} at once", ours, {"Gymnasium alone": vector}, 3
        )


def processes() -> None:
    table = Comparison("Steps a second of a whole script", dict.fromkeys([*SCRIPTS][1:], TWICE))
    rates = {
        name: SCRIPT_STEPS / python("-c", SCRIPTS[name], cores=1)[0]
        for name in (None, *table.targets)
    }
    table.add(f"PPO on CartPole, {SCRIPT_STEPS:,} steps", rates[None], rates)

    heading("A new process", ["Work", "Time"])
    for name, words in STARTS.items():
        row(name, f"{min(python(*words, cores=1)[0] for _ in range(2)):.2f} s")
    least = "metagrid --settings 14x14 --seeds 1 --methods flat"
    with tempfile.TemporaryDirectory() as folder:
        for start in "cold", "warm":
            seconds = commands.run(least.split(), folder, cores=1)[0]
            row(f"`jaxskills {least}`, {start}", f"{seconds:.1f} s")


def main() -> None:
    environments()
    processes()
