"""Scoring sessions with a trained network."""

import copy

import numpy as np
import torch
from torch import Tensor

from sessionrank.data.examples import SessionBatch
from sessionrank.data.score_matrix import Cells, Scorer, build_item_columns, find_viewed_cells
from sessionrank.data.sessions import Sessions
from sessionrank.nn.batch import INFERENCE, to_device
from sessionrank.nn.network import Network
from sessionrank.nn.softmax import collate_softmax, compute_probabilities

_ITEM_CHUNK_SIZE = 8192  # items encoded at once, which bounds the memory of intermediate tensors


def build_network_scorer(network: Network, candidates: np.ndarray, exact: bool) -> Scorer:
    """Return a scorer in float32: in bfloat16, rounding would let a session's scores depend on its batch.

    If `exact`, it computes in float64, whose rounding is lost when the scores are rounded to float32.
    """
    if exact:
        shared_objects = network.catalogue, network.item_embedding.catalogue, network.derived_features
        network = copy.deepcopy(network, {id(shared): shared for shared in shared_objects}).double()
    with torch.no_grad():
        network = network.eval().prepare_for_inference()
        item_vectors = _compute_item_vectors(network, candidates)
    item_columns = build_item_columns(candidates, len(network.catalogue.items))
    device, repeat_gate, use_repeat_gate = network.device, network.repeat_gate, network.use_repeat_gate

    @torch.inference_mode()
    def score_sessions(sessions: Sessions, masked_cells: Cells) -> np.ndarray:
        batch = network.collate(SessionBatch.from_sessions(sessions, network.target_event_type), INFERENCE)
        if use_repeat_gate:
            masked_cells = find_viewed_cells(sessions, item_columns, True)
        shape, in_session_items = (len(sessions), len(candidates)), network.get_in_session_items(batch)
        index = collate_softmax(shape, masked_cells, item_columns, in_session_items, use_repeat_gate)
        batch, index = to_device((batch, index), device)
        return compute_probabilities(network(batch), item_vectors, index, repeat_gate).float().cpu().numpy()

    return score_sessions


def _compute_item_vectors(network: Network, item_indices: np.ndarray) -> Tensor:
    def encode_chunk(start: int) -> Tensor:
        batch = network.collate_items(item_indices[start : start + _ITEM_CHUNK_SIZE], INFERENCE)
        return network.encode_items(to_device(batch, network.device))

    first_chunk = encode_chunk(0)
    vectors = first_chunk.new_empty(len(item_indices), first_chunk.shape[1])
    for start in range(0, len(item_indices), _ITEM_CHUNK_SIZE):
        vectors[start : start + _ITEM_CHUNK_SIZE] = encode_chunk(start) if start else first_chunk
    return vectors
