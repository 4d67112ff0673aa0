"""What users wait for at each interface: importing, `--help`, Gymnasium and the host bridge.

python benchmarks/interfaces.py
"""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import gymnax
import jax
import minigrid.wrappers
import numpy as np
from measure import best_rates, use_one_core

import envs_jax
from jaxskills import gym, options
from jaxskills.agents import ppo
from jaxskills.hyperparameters import PPO

IMPORT = "import jax, time; t = time.time(); import jaxskills.options; print(time.time() - t)"
DECISIONS = 3000


def stepper(env: gymnasium.Env, choices: int) -> Callable[[], int]:
    """A run of random choices, which returns its primitive steps."""
    actions = np.random.default_rng(0).integers(choices, size=DECISIONS).tolist()

    def run() -> int:
        steps = 0
        env.reset(seed=0)
        for action in actions:
            *_, terminated, truncated, info = env.step(action)
            steps += info.get("length", 1)
            if terminated or truncated:
                env.reset()
        return steps

    return run


def learner(env: Any, params: Any) -> Callable[[], int]:
    smdp = options.semi_mdp(env, params)
    return lambda: int(ppo.train(jax.random.key(0), smdp, PPO(), 20_000).steps)


def main() -> None:
    use_one_core()
    seconds = min(float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(3))
    print(f"import jaxskills.options, after JAX: {seconds:.2f} s")
    start = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "jaxskills", "--help"])
    print(f"jaxskills --help: {time.perf_counter() - start:.2f} s")

    theirs = gymnasium.make("MiniGrid-FourRooms-v0", agent_view_size=5, max_steps=361)
    ours, long = "jaxskills/MiniGridFourRooms-v0", [[2] * 8, [0] + [2] * 7, [1] + [2] * 7]
    pole, twitch = gymnax.make("CartPole-v1"), options.macros([[0, 1] * 4, [1, 0] * 4], 2)
    runs = {
        "minigrid package": stepper(minigrid.wrappers.ImgObsWrapper(theirs), 3),
        "our MiniGrid": stepper(gymnasium.make(ours), 3),
        "  with options of 8": stepper(gymnasium.make(ours, options=options.macros(long, 3)), 6),
        "gymnax CartPole": stepper(gym.from_gymnax(*pole), 2),
        "  with options of 8 ": stepper(gym.from_gymnax(*pole, twitch), 4),
        "Gymnasium CartPole": stepper(gymnasium.make("CartPole-v1"), 2),
        "  in WithOptions": stepper(gym.WithOptions(gymnasium.make("CartPole-v1"), twitch), 4),
        "PPO, gymnax CartPole": learner(*pole),
        "PPO, over the bridge": learner(*envs_jax.from_gymnasium("CartPole-v1")),
    }
    rates = best_rates(*runs.values(), repeats=3)
    for name, rate in zip(runs, rates, strict=True):
        print(f"{name:22} {rate / 1e3:7.1f}k steps/s")
    print(f"our MiniGrid to the package: {rates[1] / rates[0]:.1f}x")


if __name__ == "__main__":
    main()
