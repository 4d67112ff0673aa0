"""Dec-Options' selection on ComboGrid: its seconds, and how near the search comes to enumeration.

python benchmarks/selection.py [--size 5] [--seeds 5]
"""

import argparse
import time

import jax
import numpy as np

from jaxskills import dec_options
from jaxskills.dec_options import PAPER_DEC_OPTIONS, DecOptions
from jaxskills.dec_options.discovery import decompose
from jaxskills.options import Primitives, tabulate
from jaxskills.studies import combogrid

RULES = {"default": DecOptions()}
RULES |= {x: DecOptions(candidates=x, stretches=False) for x in ("enumerate", "search", "whole")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    tasks = combogrid.source_tasks(f"{args.size}x{args.size}")
    tables = [tabulate(combogrid.world(), task, Primitives(3)) for task in tasks]
    seconds, gains = {name: [] for name in [*RULES, "authors"]}, {name: [] for name in RULES}
    for seed in range(args.seeds):
        sources = dec_options.solve(list(jax.random.split(jax.random.key(seed), 4)), tables)
        policies, episodes, *_ = zip(*(x for x in sources if x.policy), strict=True)
        steps = np.array([len(episode.choice) for episode in episodes])
        for name, rule in (RULES | {"authors": PAPER_DEC_OPTIONS}).items():
            start = time.perf_counter()
            _, loss = decompose(policies, episodes, rule)
            seconds[name].append(time.perf_counter() - start)
            if name in gains:
                gains[name].append(dec_options.log_loss(steps, 3, steps).sum() - loss)
    print("candidates  first call  later calls  fall in log loss, for each seed")
    for name, (first, *later) in seconds.items():
        falls = " ".join(f"{gain:5.1f}" for gain in gains.get(name, []))
        print(f"{name:10} {first:9.2f} s {np.median(later):10.2f} s  {falls}")


if __name__ == "__main__":
    main()
