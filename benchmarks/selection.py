"""Dec-Options' selection on ComboGrid: its seconds, and what each kind of candidate gains."""

import time

import jax
import numpy as np
from measure import heading, row

from jaxskills import dec_options
from jaxskills.dec_options import PAPER_DEC_OPTIONS, DecOptions
from jaxskills.dec_options.discovery import decompose
from jaxskills.options import Primitives, tabulate
from jaxskills.studies import combogrid

RULES = {"default": DecOptions()}
RULES |= {x: DecOptions(candidates=x, stretches=False) for x in ("enumerate", "search", "whole")}


def main() -> None:
    tasks = combogrid.source_tasks("5x5")
    tables = [tabulate(combogrid.world(), task, Primitives(3)) for task in tasks]
    seconds, gains = {name: [] for name in [*RULES, "authors"]}, {name: [] for name in RULES}
    for seed in range(5):
        sources = dec_options.solve(list(jax.random.split(jax.random.key(seed), 4)), tables)
        policies, episodes, *_ = zip(*(x for x in sources if x.policy), strict=True)
        steps = np.array([len(episode.choice) for episode in episodes])
        for name, rule in (RULES | {"authors": PAPER_DEC_OPTIONS}).items():
            start = time.perf_counter()
            _, loss = decompose(policies, episodes, rule)
            seconds[name].append(time.perf_counter() - start)
            if name in gains:
                gains[name].append(dec_options.log_loss(steps, 3, steps).sum() - loss)
    heading("ComboGrid 5x5", ["Candidates", "First call", "Later calls", "Fall in log loss"])
    for name, (first, *later) in seconds.items():
        fall = f"{np.mean(gains[name]):.1f}" if name in gains else ""
        row(name, f"{first:.2f} s", f"{np.median(later):.2f} s", fall)
