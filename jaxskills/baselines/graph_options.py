"""Options from the graph of the transitions that an agent has seen, for tasks on the same map."""

from typing import Any

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from flax import struct
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse import csgraph

from jaxskills.options import Move, OptionSet, register

Ints = NDArray[np.integer]
MAX_STATES = 5000  # seen
EIGEN_GAMMA = 0.9  # the paper's


@register("baselines/graph-options")
class GraphOptions(OptionSet):
    """Each option has an action for some numbered states. It starts in any, and stops outside."""

    policy: jax.Array  # [states, options] -1 where it stops
    scores: jax.Array  # [options] an eigenvalue, or a subgoal's betweenness
    longest: int = struct.field(pytree_node=False)

    @property
    def num_options(self) -> int:
        return self.policy.shape[-1]

    @property
    def num_states(self) -> int:
        return self.policy.shape[-2]

    @property
    def max_length(self) -> int:
        return self.longest

    @property
    def levels(self) -> jax.Array:
        return jnp.int32((self.policy >= 0).any(axis=0))

    @property
    def markov(self) -> jax.Array:
        return jnp.ones(self.num_options, bool)

    def describe(self) -> list[dict[str, Any]]:
        return [{"score": score} for score in self.scores.tolist()]

    def view(self, obs: Any, index: jax.Array) -> jax.Array:
        return self.policy[index]

    def available(self, view: jax.Array) -> jax.Array:
        return view >= 0

    def act(self, view: jax.Array, cursor: Any, key: jax.Array) -> Move:
        action = view[cursor[0]]
        return Move(jnp.maximum(action, 0), cursor, action < 0)


def eigenoptions(transitions: Ints, states: int, actions: int, count: int) -> GraphOptions:
    """Options that climb the smoothest eigenvectors of the normalised Laplacian, each in both
    directions (Machado, Bellemare and Bowling 2017).

    Args:
        transitions: [seen, 3] each a state, an action and the next state.
    """
    following, graph = _model(transitions, states, actions)
    nodes = np.array(graph)
    laplacian = csgraph.laplacian(nx.to_numpy_array(graph), normed=True)
    last = min(-(-count // 2), len(nodes) - 1)
    values, vectors = linalg.eigh(laplacian, subset_by_index=(0, last))
    purposes = np.zeros((states, 2 * len(values) - 2))
    purposes[nodes] = (vectors[:, 1:, None] * [1, -1]).reshape(len(nodes), -1)
    reward = np.where(following[..., None] >= 0, purposes[following] - purposes[:, None], -np.inf)
    value = np.zeros_like(purposes)  # stopping is worth 0
    for _ in range(300):
        q = reward + EIGEN_GAMMA * value[following]
        value = q.max(axis=1, initial=0)
    policy = np.where(value > 1e-9, q.argmax(axis=1), -1)
    return _as_set(policy[:, :count], values[1:].repeat(2)[:count], following, count)


def betweenness(
    transitions: Ints, states: int, actions: int, count: int, reach: float = 0.25
) -> GraphOptions:
    """Options that go to the highest local maxima of betweenness (Şimşek and Barto 2008), by the
    shortest way seen. Each starts in the share `reach` of the states, those nearest its subgoal."""
    following, graph = _model(transitions, states, actions)
    score = {node: round(x, 12) for node, x in nx.betweenness_centrality(graph).items()}
    peaks = [x for x in graph if all(score[x] >= score[other] for other in graph[x])]
    peaks = sorted(peaks, key=lambda node: -score[node])[:count]
    backwards = nx.DiGraph(transitions[:, [2, 0]].tolist())
    policy = np.full((states, len(peaks)), -1)
    for option, peak in enumerate(peaks):
        found = nx.single_source_shortest_path_length(backwards, peak)
        distance = np.full(states + 1, np.inf)  # the last entry serves unseen moves
        distance[list(found)] = list(found.values())
        radius = max(np.quantile(list(found.values()), reach), 1)
        near = (distance[:-1] > 0) & (distance[:-1] <= radius)
        policy[near, option] = distance[following[near]].argmin(axis=1)
    return _as_set(policy, np.array([score[peak] for peak in peaks]), following, count)


def _model(transitions: Ints, states: int, actions: int) -> tuple[Ints, "nx.Graph[int]"]:
    """Where each seen move led, [states, actions] with -1 for the others, and the graph of them."""
    state, action, reached = transitions.T
    following = np.full((states, actions), -1)
    following[state, action] = reached
    if (following[state, action] != reached).any():
        raise ValueError("one move led to two states, and graph options need one deterministic map")
    graph = nx.Graph(transitions[state != reached][:, [0, 2]].tolist())
    if not 2 <= len(graph) <= MAX_STATES:
        raise ValueError(f"graph options need 2 to {MAX_STATES:,} seen states, not {len(graph):,}")
    return following, graph


def _as_set(
    policy: Ints, scores: NDArray[np.floating], following: Ints, count: int
) -> GraphOptions:
    state: Ints
    option: Ints
    state, option = np.nonzero(policy >= 0)
    longest = 0
    while len(state):
        state, longest = following[state, policy[state, option]], longest + 1
        state, option = (x[policy[state, option] >= 0] for x in (state, option))
    padding = (0, count - len(scores))
    policy = np.pad(policy, [(0, 0), padding], constant_values=-1).astype(np.int32)
    longest = -(-(longest + 1) // 64) * 64  # so that like sets share compiled programs
    arrays: tuple[Any, Any] = policy, np.pad(scores, padding).astype(np.float32)
    return jax.device_put(GraphOptions(following.shape[1], *arrays, longest))
