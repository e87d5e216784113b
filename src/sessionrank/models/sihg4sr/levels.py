"""SIHG4SR V2, after MSGIFSR: one view for each level of the graph, and the date an item first appeared."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank.config.networks.sihg4sr import LevelSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.examples import SessionBatch
from sessionrank.data.time import CALENDAR_FIELD_SIZES, DAY, compute_calendar_fields
from sessionrank.graphs.level_graph import LEVEL_RELATIONS, LEVELS, NGRAM_SIZES, build_level_graphs
from sessionrank.kernels.ragged import compute_offsets
from sessionrank.models.sihg4sr.base import GraphBatch, GraphNetwork
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.functional import l2_normalize, linear
from sessionrank.nn.gated import update_gru_state
from sessionrank.nn.item_embedding import ItemBatch, init_embeddings
from sessionrank.nn.network import Encoding
from sessionrank.nn.readout import Readout, ReadoutIndex, apply_readouts

_DATE_FIELD_OFFSETS = compute_offsets(np.array(CALENDAR_FIELD_SIZES))[:-1]  # into the date embeddings


class NGramBatch(NamedTuple):
    item_rows: BatchArray  # [n, n-grams]
    sum_bags: Bags


class LevelBatch(NamedTuple):
    graphs: GraphBatch
    ngrams: dict[str, NGramBatch]  # by level
    session_indices: list[BatchArray]  # for each level, [nodes]
    last_node_bags: list[Bags]  # for each level, they select each session's last node, or zeros
    readout: ReadoutIndex
    date_bags: Bags  # of the item nodes
    date_readout: ReadoutIndex


class LevelSIHG4SR(GraphNetwork):
    settings_type = LevelSettings
    settings: LevelSettings
    saved_names: ClassVar = {"ngram_encoders": "runs", "date_embeddings": "dates"}

    def __init__(self, settings: LevelSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue, LEVEL_RELATIONS, use_activation=True)
        self.ngram_encoders = nn.ModuleDict({level: NGramEncoder(settings.width) for level in NGRAM_SIZES})
        self.readouts = nn.ModuleList(Readout(settings.width) for _ in LEVELS)
        self.level_logits = nn.Parameter(torch.zeros(len(LEVELS)))
        self.date_embeddings = nn.Parameter(
            init_embeddings(sum(CALENDAR_FIELD_SIZES), settings.date_width) / len(CALENDAR_FIELD_SIZES)
        )
        self.date_readout = Readout(settings.vector_width - settings.width)

    def collate(self, session_batch: SessionBatch, context: CollateContext) -> LevelBatch:
        sessions = session_batch.sessions
        bins = self.derived_features.compute_bins(sessions, context.training)
        graphs, ngram_rows = build_level_graphs(sessions, self.catalogue, bins)
        items, session_indices = (
            graphs.nodes["item"],
            [graphs.nodes[level].session_indices for level in LEVELS],
        )
        return LevelBatch(
            self.collate_graphs(graphs, context),
            {
                level: NGramEncoder.collate(rows, len(items.ids), context)
                for level, rows in ngram_rows.items()
            },
            session_indices,
            [
                _build_selection_bags(graphs.last_nodes[level], len(graphs.nodes[level]), context)
                for level in LEVELS
            ],
            ReadoutIndex.from_views(session_indices, len(sessions)),
            self._collate_dates(items.node_ids, context),
            ReadoutIndex.from_views([items.session_indices], len(sessions)),
        )

    def forward(self, batch: LevelBatch) -> Encoding:
        tables, last_share = self.embed_inputs(batch.graphs), self.settings.last_share
        for level, encoder in self.ngram_encoders.items():
            tables[level] = encoder(tables["item"], batch.ngrams[level])
        outputs, means = self.apply_layer(batch.graphs, tables)

        views = [
            l2_normalize(means[level].index_select(0, session_indices).add_(outputs[level]))
            for level, session_indices in zip(LEVELS, batch.session_indices, strict=True)
        ]
        last_vectors = [bags(view) for bags, view in zip(batch.last_node_bags, views, strict=True)]
        vectors = apply_readouts(self.readouts, last_vectors, views, batch.readout, last_share)

        dates = self._embed_dates(batch.date_bags)
        last_date = batch.last_node_bags[LEVELS.index("item")](dates)
        date_vector = apply_readouts(
            [self.date_readout], [last_date], [dates], batch.date_readout, last_share
        )
        date_vector = date_vector * torch.linalg.vector_norm(last_date, dim=1, keepdim=True)
        vectors = torch.cat([vectors, date_vector.expand(len(LEVELS), -1, -1)], dim=2)
        return Encoding(self.settings.scale * l2_normalize(vectors), self.level_logits.softmax(dim=0))

    def collate_items(self, item_indices: np.ndarray, context: CollateContext) -> tuple[ItemBatch, Bags]:
        return super().collate_items(item_indices, context), self._collate_dates(item_indices, context)

    def encode_items(self, batch: tuple[ItemBatch, Bags]) -> Tensor:
        items, date_bags = batch
        return l2_normalize(torch.cat([super().encode_items(items), self._embed_dates(date_bags)], dim=1))

    def _collate_dates(self, item_indices: np.ndarray, context: CollateContext) -> Bags:
        """Return one bag for each item and each field of the date on which it was first seen."""
        ages = (self.derived_features.latest_counts.age[item_indices] * DAY).round().astype(np.int64)
        rows = compute_calendar_fields(self.derived_features.end_time - ages) + _DATE_FIELD_OFFSETS
        return Bags.from_sums(rows.reshape(-1, 1), sum(CALENDAR_FIELD_SIZES), context)

    def _embed_dates(self, date_bags: Bags) -> Tensor:
        return date_bags(self.date_embeddings).view(-1, len(CALENDAR_FIELD_SIZES) * self.settings.date_width)


def _build_selection_bags(node_indices: np.ndarray, node_count: int, context: CollateContext) -> Bags:
    """Return one bag for each of `node_indices`, which is empty where the index is -1."""
    has_node = node_indices >= 0
    rows = node_indices[has_node]
    return Bags.from_weights(
        compute_offsets(has_node), rows, np.ones(len(rows), np.float32), node_count, context
    )


class NGramEncoder(nn.Module):
    """The normalised sum of the mean of an n-gram's items and a GRU's final state."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(width, width)

    @staticmethod
    def collate(item_rows: np.ndarray, row_count: int, context: CollateContext) -> NGramBatch:
        """`item_rows` [n-grams, n] indexes an item table of `row_count` rows."""
        return NGramBatch(item_rows.T.copy(), Bags.from_sums(item_rows, row_count, context))

    def forward(self, items: Tensor, batch: NGramBatch) -> Tensor:
        # Calling the cell would project an item again for each of its occurrences.
        cell, (size, ngram_count) = self.cell, batch.item_rows.shape
        state = items.new_zeros(ngram_count, items.shape[1])
        projected_items = linear(items, cell.weight_ih) + cell.bias_ih
        for step, rows in enumerate(batch.item_rows):
            projected_state = linear(state, cell.weight_hh) + cell.bias_hh if step else cell.bias_hh[None]
            state = update_gru_state(projected_items.index_select(0, rows), projected_state, state)
        return l2_normalize(state.add(batch.sum_bags(items), alpha=1 / size))
