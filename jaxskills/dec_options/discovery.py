"""From source policies and their trajectories to an option set."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxskills.agents.trajectories import Trajectories
from jaxskills.dec_options import guards, search, selection, stretches
from jaxskills.dec_options.evidence import Candidates, Evidence, gather
from jaxskills.dec_options.network import Network, all_masks, greedy_actions
from jaxskills.dec_options.selection import Pick
from jaxskills.dec_options.sub_policies import SubPolicies
from jaxskills.hyperparameters import MAX_ENUMERATED_UNITS, DecOptions

# Candidates, and from the row of one, the network that its mask applies to.
_Family = tuple[Candidates, Callable[[int], Network]]


def discover(
    policies: Sequence[Network],
    trajectories: Sequence[Trajectories],
    settings: DecOptions = DecOptions(),
    key: jax.Array | None = None,
) -> SubPolicies:
    """Cut options out of source policies. An empty selection gives a warning.

    Args:
        policies: One for each source task, all of one shape.
        trajectories: For each task, one or more episodes of primitive actions.
        key: For the search over masks, where there is one.
    """
    options, _ = decompose(policies, trajectories, settings, key)
    if not options.lengths.any():
        warnings.warn("no option lowers the Levin loss, so the set is empty", stacklevel=2)
    return options


def decompose(
    policies: Sequence[Network],
    trajectories: Sequence[Trajectories],
    settings: DecOptions,
    key: jax.Array | None = None,
) -> tuple[SubPolicies, float]:
    """The options, and the logarithmic loss that they leave under the rule that chose them."""
    evidence = gather(policies, trajectories)
    settings.check_units(policies[0].units)
    families = [_by_units(jax.random.key(0) if key is None else key, policies, evidence, settings)]
    if settings.stretches and settings.candidates != "whole":
        families.append(_by_stretches(policies, evidence, settings.max_length))
    actions, size, longest = len(policies[0].biases[-1]), settings.max_options, settings.max_length
    if settings.rule == "authors":
        chosen = [selection.select_as_the_authors(x, evidence, actions) for x, _ in families]
        size, longest = selection.PAPER_LIMIT, evidence.actions.shape[1]
    else:
        chosen = [selection.select(x, evidence, actions, size, longest) for x, _ in families]
    # The families are not mixed: options of one kind complement each other better.
    (picks, loss), (found, network_of) = min(
        zip(chosen, families, strict=True), key=lambda x: round(x[0][1], 6)
    )
    rows, lengths = np.array(picks + [Pick(0, 0)] * (size - len(picks)), np.int32).T
    parts = [network_of(row) for row in rows], found.masks[rows], lengths, found.source[rows]
    saved = np.pad(selection.savings(picks, found, evidence), (0, size - len(picks)))
    options = _as_set(*parts, longest, trajectories[0].obs.shape[1:])
    guard = guards.fit(evidence, actions, settings.preconditions, settings.surprise)
    return jax.device_put(options.replace(saved=saved.astype(np.int32), guard=guard)), loss


def whole_policies(
    policies: Sequence[Network], obs_shape: tuple[int, ...], settings: DecOptions = DecOptions()
) -> SubPolicies:
    """Each policy as an option of one step, in a set as large as `settings` would give."""
    source = np.arange(max(settings.max_options, len(policies)))
    masks = np.zeros((len(source), policies[0].units), np.int8)
    lengths = (source < len(policies)).astype(np.int32)
    networks = [policies[i] for i in source * lengths]
    return _as_set(networks, masks, lengths, source * lengths, settings.max_length, obs_shape)


def _by_units(
    key: jax.Array, policies: Sequence[Network], evidence: Evidence, settings: DecOptions
) -> _Family:
    """The paper's sub-policies, which fix hidden units."""
    if settings.blind:
        seen = evidence.obs[evidence.actions >= 0]
        policies = [policy.blind_to_constants(seen) for policy in policies]
    units = policies[0].units
    if settings.candidates == "whole":
        masks = [np.zeros((1, units), np.int8)] * len(policies)
    elif settings.candidates == "search" or units > MAX_ENUMERATED_UNITS:
        targets = search.recurring_runs(evidence.actions, settings.max_length)
        each = zip(jax.random.split(key, len(policies)), policies, strict=True)
        masks = [search.search_masks(key, policy, evidence, targets) for key, policy in each]
    else:
        masks = [all_masks(units)] * len(policies)
    obs = evidence.obs.reshape(-1, evidence.obs.shape[-1])
    taken = [greedy_actions(policy, x, obs) for policy, x in zip(policies, masks, strict=True)]
    found = _candidates(taken, np.concatenate(masks), evidence)
    return found, lambda row: policies[found.source[row]]


def _by_stretches(policies: Sequence[Network], evidence: Evidence, longest: int) -> _Family:
    """Sub-policies that fix inputs. Those that read the fewest come first, and so win ties."""
    worn = [stretches.blinkers(evidence, task, longest) for task in range(len(policies))]
    obs = evidence.obs.reshape(-1, evidence.obs.shape[-1])
    taken = [stretches.greedy_actions(*x, obs) for x in zip(policies, worn, strict=True)]
    read, fixed = map(np.concatenate, zip(*worn, strict=True))
    order = np.argsort(read.sum(axis=1), kind="stable")
    found = _candidates(taken, np.zeros((len(read), policies[0].units), np.int8), evidence)
    found, read, fixed = jax.tree.map(lambda x: x[order], (found, read, fixed))
    return found, lambda row: policies[found.source[row]].reading(read[row], fixed[row])


def _candidates(taken: list[np.ndarray], masks: np.ndarray, evidence: Evidence) -> Candidates:
    """From the actions that each policy's sub-policies take."""
    matches = np.concatenate(taken).reshape(-1, *evidence.actions.shape) == evidence.actions
    return Candidates(np.repeat(np.arange(len(taken)), [len(x) for x in taken]), masks, matches)


def _as_set(
    networks: Sequence[Network],
    masks: np.ndarray,
    lengths: np.ndarray,
    source: np.ndarray,
    longest: int,
    obs_shape: tuple[int, ...],
) -> SubPolicies:
    stacked = jax.tree.map(lambda *x: np.stack(x), *networks)
    arrays: tuple[Any, Any, Any, Any] = stacked, masks, lengths, source.astype(np.int32)
    actions = len(networks[0].biases[-1])
    return jax.device_put(SubPolicies(actions, *arrays, longest, obs_shape=obs_shape))
