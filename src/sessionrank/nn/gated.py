"""Gated layers: a GRU over ragged sessions, a gated graph layer, a highway gate and additive attention."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank.data.sessions import Sessions
from sessionrank.graphs.structure import Edges
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.dense import Dense


class GRUCell(nn.Module):
    """A GRU cell whose inputs can be projected for all time steps at once."""

    saved_names: ClassVar = {"input_projection": "from_input", "state_projection": "from_state"}

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.input_projection, self.state_projection = Dense(input_width, 3 * width), Dense(width, 3 * width)
        self.bias = nn.Parameter(torch.zeros(3 * width))

    def project_inputs(self, inputs: Tensor) -> Tensor:
        return self.input_projection(inputs) + self.bias

    def forward(self, projected_inputs: Tensor, state: Tensor) -> Tensor:
        return update_gru_state(projected_inputs, self.state_projection(state), state)


def update_gru_state(projected_inputs: Tensor, projected_state: Tensor, state: Tensor) -> Tensor:
    """Return the next state. Both projections are [rows, 3 * width], in torch's order: reset, update, new."""
    input_gates, input_new = projected_inputs.tensor_split([2 * state.shape[1]], dim=1)
    state_gates, state_new = projected_state.tensor_split([2 * state.shape[1]], dim=1)
    reset, update = (input_gates + state_gates).sigmoid().chunk(2, dim=1)
    return torch.lerp(torch.tanh(input_new + reset * state_new), state, update)


class PackedOrder(NamedTuple):
    """Events sorted by time step and then by descending session length, so that no step is padded."""

    order: BatchArray  # [events]
    inverse_order: BatchArray  # [events]
    step_sizes: list[int]


class SessionGRU(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = GRUCell(width, width)

    @staticmethod
    def collate(sessions: Sessions) -> PackedOrder:
        positions = sessions.positions
        order = np.lexsort((-sessions.lengths[sessions.session_indices], positions))
        return PackedOrder(order, np.argsort(order), np.bincount(positions).tolist())

    def forward(self, inputs: Tensor, packing: PackedOrder) -> Tensor:
        """Return the state after each event, [events, width]."""
        projected_inputs = self.cell.project_inputs(inputs.index_select(0, packing.order))
        states = [inputs.new_zeros(packing.step_sizes[0], inputs.shape[1])]
        for step_inputs in projected_inputs.split(packing.step_sizes):
            states.append(self.cell(step_inputs, states[-1][: len(step_inputs)]))
        return torch.cat(states[1:]).index_select(0, packing.inverse_order)


class GatedGraphLayer(nn.Module):
    """GGNN: a GRU cell updates each node from the means of its predecessors and of its successors."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = GRUCell(2 * width, width)  # its input projection subsumes that of each direction

    @staticmethod
    def collate(edges: Edges, context: CollateContext) -> list[Bags]:
        """Return the bags that average each node's predecessors, and those for its successors."""
        node_count = len(edges.offsets) - 1
        return [
            Bags.from_means(direction.offsets, direction.sources, node_count, context)
            for direction in (edges, edges.reverse(node_count))
        ]

    def forward(self, nodes: Tensor, neighbor_bags: list[Bags]) -> Tensor:
        return self.update_nodes(nodes, *(bags(nodes) for bags in neighbor_bags))

    def update_nodes(self, nodes: Tensor, *messages: Tensor) -> Tensor:
        return self.cell(self.cell.project_inputs(torch.cat(messages, dim=1)), nodes)


class Highway(nn.Module):
    """A learned interpolation between the inputs and the outputs of some layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = Dense(2 * width, width)

    def forward(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        return outputs.lerp(inputs, self.gate(torch.cat([inputs, outputs], dim=1)).sigmoid().to(inputs.dtype))


class AdditiveAttention(nn.Module):
    """The sum of a session's vectors, weighted by w . sigmoid(U key + V query), without a softmax."""

    def __init__(self, width: int, query_width: int) -> None:
        super().__init__()
        self.key, self.query, self.score = Dense(width, width), nn.Linear(query_width, width), Dense(width, 1)

    def forward(
        self, vectors: Tensor, query: Tensor, session_indices: Tensor, keys: Tensor | None = None
    ) -> Tensor:
        """Return [sessions, width]. `keys` defaults to `vectors`."""
        keys = self.key(vectors if keys is None else keys)
        weights = self.score((keys + self.query(query).index_select(0, session_indices)).sigmoid())
        output = vectors.new_zeros(len(query), vectors.shape[1])
        return output.index_add_(0, session_indices, weights * vectors)
