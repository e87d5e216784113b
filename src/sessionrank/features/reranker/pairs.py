"""Reranker features that relate each recently viewed item to the candidate."""

import numpy as np
from scipy.sparse import csr_array

from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import PURCHASE
from sessionrank.data.time import DAY
from sessionrank.features.cooccurrence import count_pairs
from sessionrank.features.popularity import compute_recency_weights
from sessionrank.features.reranker.base import CandidateBatch, RerankerFeature
from sessionrank.kernels.compiler import parallel, prange, vectorised
from sessionrank.kernels.ragged import compute_row_indices, search_span
from sessionrank.runtime.state import State

Array = np.ndarray

_MAX_AGE_DAYS, _HALF_LIFE_DAYS, _RECENT_HALF_LIFE_DAYS = 90, 30, 3
_PSEUDO_COUNT = 3.0  # added to an item's total, which shrinks the shares of a rare item
_MAX_INPUT_ITEMS = 12  # the latest distinct items of a session
_POSITION_DECAY = 0.7

_COUNT_NAMES = ["co-views", "recent co-views", "next views", "purchases"]
_SIMILARITY_NAMES = [*_COUNT_NAMES, "co-view cosine", "attribute cosine", "attribute Jaccard"]


class PairFeatures(RerankerFeature):
    column_names = (
        *(f"{name}: {pooling}" for pooling in ("last item", "mean", "maximum") for name in _SIMILARITY_NAMES),
        *("candidate: views in the session", "candidate: events since its view"),
    )

    def fit(self, data: Dataset) -> State:
        events, catalogue = data.sessions, self.catalogue
        item_count = len(catalogue.items)
        weights = compute_recency_weights(data, _HALF_LIFE_DAYS) * (
            events.timestamps >= data.end_time - _MAX_AGE_DAYS * DAY
        )
        recent_weights = compute_recency_weights(data, _RECENT_HALF_LIFE_DAYS) * (weights > 0)
        co_views = count_pairs(events, item_count, weights, 10, 0.7)
        recent_co_views = count_pairs(events, item_count, recent_weights, 5, 0.7)
        matrices = [
            co_views + co_views.T,  # its sparsity pattern covers those of the others
            recent_co_views + recent_co_views.T,
            count_pairs(events, item_count, weights * ~events.compute_repeat_mask(), 1, 1),
            count_pairs(events, item_count, weights * (events.event_types == PURCHASE), 10, 0.85),
        ]
        keys = [_compute_cell_keys(matrix) for matrix in matrices]
        counts = np.zeros((len(keys[0]), len(matrices)), np.float32)
        for column, matrix in enumerate(matrices):
            counts[np.searchsorted(keys[0], keys[column]), column] = matrix.data
        seen_items = np.flatnonzero(np.bincount(events.item_indices))
        document_frequency = np.bincount(
            catalogue.get_item_features(seen_items)[1], minlength=len(catalogue.feature_category)
        )
        totals = [matrix.sum(axis=1) + _PSEUDO_COUNT for matrix in matrices]
        return {
            "offsets": matrices[0].indptr.astype(np.int64),  # CSR, with a row for each viewed item
            "item_indices": matrices[0].indices.astype(np.int32),  # ascending within a row
            "counts": counts,  # [pairs, _COUNT_NAMES]
            "totals": np.stack(totals, axis=1, dtype=np.float32),  # [items, _COUNT_NAMES]
            "idf": np.log((len(seen_items) + 2) / (document_frequency + 1)).astype(np.float32),  # [features]
        }

    def compute(self, state: State, batch: CandidateBatch) -> Array:
        pairs = state["offsets"], state["item_indices"], state["counts"], state["totals"]
        attributes = self.catalogue.offsets, self.catalogue.feature_indices, state["idf"]
        values = np.zeros((*batch.item_indices.shape, len(self.column_names)), np.float32)
        _compute_batch(
            batch.sessions.offsets, batch.sessions.item_indices, batch.item_indices, pairs, attributes, values
        )
        return values


def _compute_cell_keys(matrix: csr_array) -> Array:
    matrix.sort_indices()
    return compute_row_indices(matrix.indptr).astype(np.int64) << 32 | matrix.indices


@parallel
def _compute_batch(
    offsets: Array,
    event_items: Array,
    shortlists: Array,
    pairs: tuple[Array, Array, Array, Array],
    attributes: tuple[Array, Array, Array],
    out: Array,
) -> None:
    for row in prange(len(shortlists)):
        _compute_session(
            event_items[offsets[row] : offsets[row + 1]], shortlists[row], pairs, attributes, out[row]
        )


@vectorised
def _compute_session(
    viewed_items: Array,
    candidates: Array,
    pairs: tuple[Array, Array, Array, Array],
    attributes: tuple[Array, Array, Array],
    out: Array,
) -> None:
    (pair_offsets, pair_items, counts, totals), (feature_offsets, features, idf) = pairs, attributes
    input_items, input_count = np.empty(_MAX_INPUT_ITEMS, np.int64), 0
    has_feature = np.zeros((len(idf), _MAX_INPUT_ITEMS), np.uint8)
    input_idf_sums = np.zeros(_MAX_INPUT_ITEMS, np.float32)
    for item in viewed_items[::-1]:
        is_new = input_count < _MAX_INPUT_ITEMS
        for k in range(input_count):
            is_new &= input_items[k] != item
        if is_new:
            for feature in features[feature_offsets[item] : feature_offsets[item + 1]]:
                has_feature[feature, input_count] = 1
                input_idf_sums[input_count] += idf[feature]
            input_items[input_count] = item
            input_count += 1

    similarities = np.empty(counts.shape[1] + 3, np.float32)  # _SIMILARITY_NAMES
    width = len(similarities)
    for index, candidate in enumerate(candidates):
        row, candidate_features = (
            out[index],
            features[feature_offsets[candidate] : feature_offsets[candidate + 1]],
        )
        weight, weight_sum = 1.0, 0.0
        for k in range(input_count):
            item = input_items[k]
            pair = search_span(pair_items, pair_offsets[item], pair_offsets[item + 1], candidate)
            is_paired = pair < pair_offsets[item + 1] and pair_items[pair] == candidate
            for j in range(counts.shape[1]):
                similarities[j] = counts[pair, j] / totals[item, j] if is_paired else 0
            idf_sum, shared_idf_sum, shared_count = 0.0, 0.0, 0
            for feature in candidate_features:
                idf_sum += idf[feature]
                shared_idf_sum += idf[feature] * has_feature[feature, k]
                shared_count += has_feature[feature, k]
            union_count = (
                feature_offsets[item + 1] - feature_offsets[item] + len(candidate_features) - shared_count
            )
            similarities[-3] = similarities[0] * np.sqrt(totals[item, 0] / totals[candidate, 0])
            similarities[-2] = shared_idf_sum / np.sqrt(input_idf_sums[k] * idf_sum + 1e-9)
            similarities[-1] = shared_count / max(union_count, 1)
            for j in range(width):
                row[j] = similarities[j] if k == 0 else row[j]
                row[width + j] += weight * similarities[j]
                row[2 * width + j] = max(row[2 * width + j], similarities[j])
            weight, weight_sum = weight * _POSITION_DECAY, weight_sum + weight
        for j in range(width):
            row[width + j] /= weight_sum
        for position, item in enumerate(viewed_items):
            if item == candidate:
                row[-2] += 1
                row[-1] = len(viewed_items) - position
