"""A Transformer that predicts a masked event anywhere in a session. To recommend, it masks the end."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank.config.networks.transformer import TransformerSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.examples import SessionBatch
from sessionrank.kernels.compiler import compiled
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.dense import Dense, FeedForward
from sessionrank.nn.functional import dropout, l2_normalize, segment_softmax
from sessionrank.nn.item_embedding import ItemBatch
from sessionrank.nn.network import Encoding, Network

_VIEW_COUNT_BUCKETS = 3  # an item's view count is clipped to this
_POSITION_BUCKETS = 3  # an event's position from the session's start is clipped to below this


class Packing(NamedTuple):
    """Sessions packed unsplit into rows of equal length, which reduces padding in self-attention."""

    slot_indices: BatchArray  # [events], flat indices into `slot_sessions`
    slot_sessions: BatchArray  # [rows, length], the session index of each slot; -1 for padding


class TransformerBatch(NamedTuple):
    items: ItemBatch  # the distinct items
    item_rows: BatchArray  # [events], into `items`
    context_bags: Bags  # sum each event's context embeddings
    session_indices: BatchArray  # [events]
    mean_bags: Bags  # average each session's events
    target_event_types: BatchArray  # [sessions]
    packing: Packing | None  # None if there is no self-attention block


class Transformer(Network):
    settings_type = TransformerSettings
    settings: TransformerSettings
    saved_names: ClassVar = {"context_embeddings": "marks", "mask_embeddings": "gap", "poolings": "views"}

    def __init__(self, settings: TransformerSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        # Rows for an event's type, the masked event's type, the item's view count, the position from the
        # start and the position relative to the mask. The derived features' bins follow.
        sizes = [2, 2, _VIEW_COUNT_BUCKETS, _POSITION_BUCKETS, 2 * settings.window]
        self._context_offsets = np.cumsum([0, *sizes])
        self._context_row_count = sum(sizes) + len(self.derived_features)
        self._view_scales = (settings.scale * np.linspace(1, 2, settings.views)).tolist()
        self.context_embeddings = nn.Parameter(0.2 * torch.randn(self._context_row_count, settings.width))
        self.mask_embeddings = nn.Parameter(torch.zeros(2, settings.width))  # by event type
        self.blocks = nn.ModuleList(_SelfAttentionBlock(settings) for _ in range(settings.layers - 1))
        self.poolings = nn.ModuleList(_AttentionPooling(settings) for _ in range(settings.views))
        self.view_logits = nn.Parameter(torch.zeros(settings.views))

    def collate(self, session_batch: SessionBatch, context: CollateContext) -> TransformerBatch:
        sessions, window = session_batch.sessions, self.settings.window
        session_indices, positions = sessions.session_indices, sessions.positions
        bins = self.derived_features.compute_bins(sessions, context.training) + self._context_offsets[-1]
        if sessions.lengths.max() > window:
            max_starts = np.maximum(sessions.lengths - window, 0)
            starts = np.clip(session_batch.mask_positions - window // 2, 0, max_starts)[session_indices]
            in_window = (positions >= starts) & (positions < starts + window)
            session_indices, positions = session_indices[in_window], positions[in_window]
            sessions, bins = sessions.filter_events(in_window), bins[in_window]

        items, item_rows = np.unique(sessions.item_indices, return_inverse=True)
        _, pair_indices, view_counts = np.unique(
            session_indices * np.int64(len(items)) + item_rows, return_inverse=True, return_counts=True
        )
        context_columns = [
            sessions.event_types,
            session_batch.target_event_types[session_indices],
            np.minimum(view_counts[pair_indices], _VIEW_COUNT_BUCKETS) - 1,
            np.minimum(positions, _POSITION_BUCKETS - 1),
            positions - session_batch.mask_positions[session_indices] + window,
        ]
        context_rows = np.hstack([np.stack(context_columns, axis=1) + self._context_offsets[:-1], bins])
        return TransformerBatch(
            self.collate_items(items, context),
            item_rows,
            Bags.from_sums(context_rows, self._context_row_count, context),
            session_indices.astype(np.int64),
            Bags.from_segment_means(sessions.offsets, context),
            session_batch.target_event_types.astype(np.int64),
            Packing(*_pack_sessions(sessions.offsets, window)) if self.blocks else None,
        )

    def forward(self, batch: TransformerBatch) -> Encoding:
        contexts = batch.context_bags(self.context_embeddings)
        items = dropout(self.encode_items(batch.items), self.settings.dropout, self.training)
        events = items.index_select(0, batch.item_rows) * self.settings.width**0.5 + contexts
        if batch.packing is not None:
            sessions = batch.packing.slot_sessions
            attention_mask = (sessions[:, :, None] == sessions[:, None, :])[
                :, None
            ]  # [rows, 1, length, length]
            for block in self.blocks:
                events = block(events, batch.packing, attention_mask)
        mask_vectors = self.mask_embeddings.index_select(0, batch.target_event_types)
        queries = mask_vectors + batch.mean_bags(events)
        inputs = mask_vectors, queries, events, events - contexts, batch.session_indices
        vectors = [
            scale * l2_normalize(pooling(*inputs))
            for scale, pooling in zip(self._view_scales, self.poolings, strict=True)
        ]
        return Encoding(torch.stack(vectors), self.view_logits.softmax(dim=0))


@compiled
def _pack_sessions(offsets: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the fields of `Packing`, for rows of `length` slots."""
    slot_indices = np.empty(offsets[-1], np.int64)
    slot_sessions = np.full(2 * offsets[-1] + length, -1, np.int32)
    slot = 0
    for session in range(len(offsets) - 1):
        if slot % length + offsets[session + 1] - offsets[session] > length:
            slot += -slot % length
        for event in range(offsets[session], offsets[session + 1]):
            slot_indices[event], slot_sessions[slot] = slot, session
            slot += 1
    return slot_indices, slot_sessions[: slot + -slot % length].reshape(-1, length)


class _SelfAttentionBlock(nn.Module):
    """Self-attention among a session's events."""

    saved_names: ClassVar = {"input_projection": "project", "output_projection": "merge"}

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self.head_count, self.dropout_rate = settings.heads, settings.dropout
        self.norm = nn.LayerNorm(settings.width)
        self.input_projection = Dense(settings.width, 3 * settings.width)
        self.output_projection = Dense(settings.width, settings.width, zero_init=True)
        self.feed_forward = FeedForward(settings.width, 2 * settings.width, settings.dropout)

    def forward(self, events: Tensor, packing: Packing, attention_mask: Tensor) -> Tensor:
        projected = self.input_projection(self.norm(events)).to(events.dtype)
        slots = projected.new_zeros(packing.slot_sessions.numel(), projected.shape[1])
        slots.index_copy_(0, packing.slot_indices, projected)
        query, key, value = slots.view(*packing.slot_sessions.shape, 3, self.head_count, -1).permute(
            2, 0, 3, 1, 4
        )
        with torch.autocast("cpu", enabled=False):  # on a CPU, its bfloat16 gradient is four times slower
            outputs = F.scaled_dot_product_attention(query, key, value, attention_mask)
        outputs = outputs.transpose(1, 2).reshape(-1, events.shape[1]).index_select(0, packing.slot_indices)
        update = dropout(self.output_projection(outputs), self.dropout_rate, self.training)
        return self.feed_forward(events + update)


class _AttentionPooling(nn.Module):
    """The final block, computed for the masked position only, which attends to the events."""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self.head_count = settings.heads
        self.key = Dense(settings.width, settings.width)
        self.query = Dense(settings.width, settings.width)
        self.score = Dense(settings.width, settings.heads)
        self.feed_forward = FeedForward(settings.width, 2 * settings.width, settings.dropout)

    def forward(
        self, residual: Tensor, queries: Tensor, keys: Tensor, values: Tensor, session_indices: Tensor
    ) -> Tensor:
        hidden = torch.tanh(self.key(keys) + self.query(queries).index_select(0, session_indices))
        scores = self.score(hidden).to(residual.dtype)  # [events, heads]
        weights = segment_softmax(scores, session_indices, len(residual))
        weighted = (weights[..., None] * values.unflatten(1, (self.head_count, -1))).flatten(1)
        return self.feed_forward(residual.index_add(0, session_indices, weighted))
