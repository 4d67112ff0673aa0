"""Procgen: the bridge against EnvPool, PPO against Stable-Baselines3, and what options cost."""

import argparse
import dataclasses
import itertools
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from measure import best_rates

from envs_jax import procgen
from jaxskills import hardware
from jaxskills.agents import deep
from jaxskills.agents.deep.acting import Actors
from jaxskills.fracos import deep as fracos
from jaxskills.hyperparameters import DeepFracos, DeepPPO

KEY = jax.random.key(0)
LEARNERS = {
    "small": DeepPPO(),
    "nature": DeepPPO(encoder="nature", units=512, minibatches=8),
    "impala": DeepPPO(encoder="impala", units=256, ticks=256, minibatches=8),
}


def bridge(game: str, slots: int) -> None:
    ours, theirs = (procgen.world(game, threads=hardware.cores())(0, slots) for _ in range(2))
    actions = np.random.default_rng(0).integers(procgen.ACTIONS, size=(20_000 // slots, slots))
    ours.reset(), theirs.reset()

    def stepping(step: Callable[[Any], Any]) -> Callable[[], int]:
        return lambda: slots * sum(step(row) is not None for row in actions)

    a, b = best_rates(stepping(ours.step), stepping(theirs.pool.step), repeats=4)
    print(f"bridge, {game}, {slots} slots: {a:,.0f} steps/s, {a / b:.0%} of EnvPool's {b:,.0f}")


def updating(game: str, settings: DeepPPO, updates: int) -> Callable[[], int]:
    world = procgen.world(game, threads=hardware.cores())
    run = deep.train(KEY, world, deep.fresh(KEY, world, settings), settings, 10**9)
    return lambda: settings.least_budget * len(list(itertools.islice(run, updates)))


def stable_baselines(game: str, settings: DeepPPO, updates: int) -> Callable[[], int]:
    """The same layers, rollout and gradient steps. Frames reach it as it wants them."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from stable_baselines3.common.vec_env import VecEnv
    from torch import nn

    batch = procgen.world(game, threads=hardware.cores())(0, settings.actors)
    space = gymnasium.spaces.Box(0, 255, (3, 64, 64), np.uint8)

    class Games(VecEnv):
        def reset(self) -> Any:
            return batch.reset().transpose(0, 3, 1, 2)

        def step_async(self, actions: Any) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            obs, reward, terminated, truncated, _ = batch.step(self.actions)
            return obs.transpose(0, 3, 1, 2), reward, terminated | truncated, [{}] * len(obs)

        def get_attr(self, *_: Any) -> list[None]:
            return [None] * settings.actors

        close = set_attr = env_method = env_is_wrapped = get_attr

    class Residual(nn.Sequential):
        def forward(self, x: Any) -> Any:
            return x + super().forward(x)

    def layers() -> list[Any]:
        if settings.encoder != "impala":
            plan = deep.network.CONVOLUTIONS[settings.encoder]
            return [x for sizes in plan for x in (nn.LazyConv2d(*sizes), nn.ReLU())]
        stack = []
        for filters in deep.network.IMPALA:
            same = [nn.LazyConv2d(filters, 3, padding=1) for _ in range(5)]
            blocks = [Residual(nn.ReLU(), same[i], nn.ReLU(), same[i + 1]) for i in (1, 3)]
            stack += [same[0], nn.MaxPool2d(3, 2, 1), *blocks]
        return [*stack, nn.ReLU()]

    class Encoder(BaseFeaturesExtractor):
        def __init__(self, space: Any) -> None:
            super().__init__(space, settings.units)
            top = nn.Flatten(), nn.LazyLinear(settings.units), nn.ReLU()
            self.layers = nn.Sequential(*layers(), *top)
            self.layers(torch.zeros(1, *space.shape))

        def forward(self, x: Any) -> Any:
            return self.layers(x)

    torch.set_num_threads(hardware.cores())
    model = PPO(
        "CnnPolicy",
        Games(settings.actors, space, gymnasium.spaces.Discrete(procgen.ACTIONS)),
        n_steps=settings.ticks,
        n_epochs=settings.epochs,
        batch_size=settings.least_budget // settings.minibatches,
        policy_kwargs={"features_extractor_class": Encoder, "net_arch": []},
        device="cpu" if hardware.on_cpu() else "cuda",
    )
    steps = updates * settings.least_budget
    return lambda: model.learn(steps, reset_num_timesteps=False) and steps


def ppo(game: str, name: str, updates: int) -> None:
    settings, runs = LEARNERS[name], {}
    runs["jaxskills"] = updating(game, settings, updates)
    if not hardware.on_cpu():
        for label, change in (
            ("no overlap", {"overlap": False}),
            ("bfloat16", {"precision": "bfloat16"}),
        ):
            runs[label] = updating(game, dataclasses.replace(settings, **change), updates)
    start = time.perf_counter()
    runs["jaxskills"]()
    print(f"PPO, {name}: the first {updates} updates take {time.perf_counter() - start:.1f} s")
    *ours, peer = best_rates(*runs.values(), stable_baselines(game, settings, updates), repeats=2)
    for label, rate in zip(runs, ours, strict=True):
        print(
            f"  {label}: {rate:,.0f} steps/s, {rate / peer:.2f} times Stable-Baselines3's "
            f"{peer:,.0f}"
        )


def acting(game: str) -> None:
    world, settings = procgen.world(game, threads=hardware.cores()), DeepPPO()
    found = fracos.discover(KEY, world, 2**18, settings, DeepFracos(fitting_steps=200)).options
    agents = {
        "flat": deep.fresh(KEY, world, settings),
        "two levels": deep.fresh(KEY, world, settings, found),
        "two levels, shared encoder": deep.fresh(KEY, world, settings, found, borrow_encoder=True),
    }

    def rolling(agent: deep.Agent) -> Callable[[], int]:
        actors = Actors(KEY, world(0, settings.actors), agent)
        return lambda: actors.roll(agent, actors.empty(agent, 128))[1].action.size

    for name, rate in zip(
        agents, best_rates(*map(rolling, agents.values()), repeats=3), strict=True
    ):
        print(f"acting, {name}: {rate:,.0f} steps/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        default=["bridge", "small", "nature", "acting"],
        choices=["bridge", "acting", *LEARNERS],
    )
    parser.add_argument("--game", default="coinrun")
    parser.add_argument("--updates", type=int, default=3)
    given = parser.parse_args()
    for part in given.parts:
        if part == "bridge":
            for game, slots in itertools.product(
                ("coinrun", "bigfish", "dodgeball"), (16, 64, 256)
            ):
                bridge(game, slots)
        elif part == "acting":
            acting(given.game)
        else:
            ppo(given.game, part, given.updates)
