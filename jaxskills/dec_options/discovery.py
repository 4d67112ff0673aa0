"""From source policies and their trajectories to an option set."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxskills.agents.trajectories import Trajectories
from jaxskills.dec_options import search, selection
from jaxskills.dec_options.evidence import Candidates, Evidence, gather
from jaxskills.dec_options.network import Network, all_masks, greedy_actions
from jaxskills.dec_options.selection import Pick
from jaxskills.dec_options.sub_policies import SubPolicies
from jaxskills.hyperparameters import MAX_ENUMERATED_UNITS, DecOptions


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
    if settings.blind:
        seen = evidence.obs[evidence.actions >= 0]
        policies = [policy.blind_to_constants(seen) for policy in policies]
    found = _candidates(jax.random.key(0) if key is None else key, policies, evidence, settings)
    actions, size, longest = len(policies[0].biases[-1]), settings.max_options, settings.max_length
    if settings.rule == "authors":
        picks, loss = selection.select_as_the_authors(found, evidence, actions)
        size, longest = selection.PAPER_LIMIT, evidence.actions.shape[1]
    else:
        picks, loss = selection.select(found, evidence, actions, size, longest)
    rows, lengths = np.array(picks + [Pick(0, 0)] * (size - len(picks)), np.int32).T
    shape = trajectories[0].obs.shape[1:]
    return _as_set(policies, found.source[rows], found.masks[rows], lengths, longest, shape), loss


def whole_policies(
    policies: Sequence[Network], obs_shape: tuple[int, ...], settings: DecOptions = DecOptions()
) -> SubPolicies:
    """Each policy as an option of one step, in a set as large as `settings` would give."""
    source = np.arange(max(settings.max_options, len(policies)))
    masks = np.zeros((len(source), policies[0].units), np.int8)
    lengths = (source < len(policies)).astype(np.int32)
    return _as_set(policies, source * lengths, masks, lengths, settings.max_length, obs_shape)


def _candidates(
    key: jax.Array, policies: Sequence[Network], evidence: Evidence, settings: DecOptions
) -> Candidates:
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
    matches = np.concatenate(taken).reshape(-1, *evidence.actions.shape) == evidence.actions
    source = np.repeat(np.arange(len(policies)), [len(x) for x in masks])
    return Candidates(source, np.concatenate(masks), matches)


def _as_set(
    policies: Sequence[Network],
    source: np.ndarray,
    masks: np.ndarray,
    lengths: np.ndarray,
    longest: int,
    obs_shape: tuple[int, ...],
) -> SubPolicies:
    networks = jax.tree.map(lambda *x: np.stack(x)[source], *policies)
    arrays: tuple[Any, Any, Any, Any] = networks, masks, lengths, source.astype(np.int32)
    actions = len(policies[0].biases[-1])
    return jax.device_put(SubPolicies(actions, *arrays, longest, obs_shape=obs_shape))
