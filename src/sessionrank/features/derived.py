"""The binned event features of a feature set. They are point-in-time.

A count covers only events before the session started. Quantile edges come from earlier days, so that later
data cannot move an earlier event to another bin either.
"""

import numpy as np

from sessionrank.config.feature_sets import FeatureSet
from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import Sessions
from sessionrank.data.time import DAY
from sessionrank.errors import ConfigError
from sessionrank.features.events import EventBatch
from sessionrank.features.history import ItemCounts, ItemTimeline
from sessionrank.kernels.ragged import compute_offsets
from sessionrank.registry import EVENT_FEATURES
from sessionrank.runtime.state import State

_QUANTILE_SAMPLE_SIZE = 2000  # the latest sessions before a day, whose quantiles are that day's edges


class DerivedFeatures:
    """Bins are numbered across all features: those of feature f start at bin_offsets[f]."""

    def __init__(self, feature_set: FeatureSet) -> None:
        self.names = feature_set.derived
        self.enabled_mask = np.ones(len(self.names), bool)
        self._feature_set = feature_set
        edges = feature_set.edges
        bin_counts = [len(edges[name]) + 1 if name in edges else feature_set.bins for name in self.names]
        self.bin_offsets = compute_offsets(np.array(bin_counts, np.int64))
        self._max_edge_count = max(bin_counts, default=1) - 1
        self._functions = {name: EVENT_FEATURES.get(name) for name in self.names}

    def __len__(self) -> int:
        return int(self.bin_offsets[-1])

    def fit(self, data: Dataset) -> None:
        self.latest_counts, self.end_time = ItemCounts.from_dataset(data), data.end_time
        self.latest_edges = np.empty((0, 0))
        if self.names:
            self._timeline, end_time = ItemTimeline(data), data.sessions.end_time
            self._days = np.unique(data.sessions.start_time // DAY)
            stops = [*np.searchsorted(end_time, self._days * DAY), len(end_time)]
            samples = (data.sessions.slice(max(stop - _QUANTILE_SAMPLE_SIZE, 0), stop) for stop in stops)
            edges = list(map(self._compute_edges, samples))
            self._daily_edges, self.latest_edges = np.stack(edges[:-1]), edges[-1]

    def compute_values(self, sessions: Sessions, point_in_time: bool) -> np.ndarray:
        """Return [events, features]. Without `point_in_time`, the counts are those at the end of training."""
        session_indices = sessions.session_indices
        # Indexed by event, because a session with a purchase and no view is empty here.
        start_times = sessions.timestamps[sessions.offsets[session_indices]]
        end_times = sessions.timestamps[sessions.last_event_indices[session_indices]]
        if point_in_time:
            counts = self._timeline.count_before(sessions.item_indices, start_times)
        else:
            counts = ItemCounts(*(column[sessions.item_indices] for column in self.latest_counts))
        batch, columns = EventBatch(sessions, start_times, end_times, counts), []
        for name, function in self._functions.items():
            columns.append(np.asarray(function(batch)))
            if columns[-1].shape != sessions.item_indices.shape:
                raise ConfigError(
                    f"The event feature '{name}' returned shape {columns[-1].shape} "
                    f"for {len(sessions.item_indices)} events."
                )
        values = np.stack(columns, axis=1)
        if not (is_finite := np.isfinite(values)).all():
            raise ConfigError(
                f"The event feature '{self.names[is_finite.all(axis=0).argmin()]}' returned NaN or infinity."
            )
        return values

    def compute_bins(self, sessions: Sessions, point_in_time: bool) -> np.ndarray:
        """Return int32 [events, enabled features]."""
        if not self.enabled_mask.any():
            return np.empty((len(sessions.item_indices), 0), np.int32)
        local_bins = self.assign_bins(self.compute_values(sessions, point_in_time), sessions, point_in_time)
        return (self.bin_offsets[:-1] + local_bins).compress(self.enabled_mask, axis=1).astype(np.int32)

    def assign_bins(self, values: np.ndarray, sessions: Sessions, point_in_time: bool) -> np.ndarray:
        """Return the bin of each of `values`, numbered within its feature."""
        edges = self.latest_edges
        if point_in_time:
            start_times = sessions.timestamps[sessions.offsets[sessions.session_indices]]
            edges = self._daily_edges[np.searchsorted(self._days, start_times // DAY, "right") - 1]
        return (values[..., None] > edges).sum(axis=2)

    def _compute_edges(self, sample: Sessions) -> np.ndarray:
        """Return [features, edges], padded with infinity. With an empty sample, all values share one bin."""
        edges, feature_set = np.full((len(self.names), self._max_edge_count), np.inf), self._feature_set
        views = sample.select_views()
        values = self.compute_values(views, point_in_time=True) if len(views.item_indices) else None
        quantiles = np.arange(1, feature_set.bins) / feature_set.bins
        for row, name in enumerate(self.names):
            if name in feature_set.edges:
                edges[row, : len(feature_set.edges[name])] = feature_set.edges[name]
            elif values is not None:
                edges[row, : len(quantiles)] = np.quantile(values[:, row], quantiles)
        return edges

    def state_dict(self) -> State:
        """Return the latest counts and bin edges for inference, without the daily history."""
        counts = {
            "views": self.latest_counts.views,
            "purchases": self.latest_counts.purchases,
            "age": self.latest_counts.age,
        }
        return counts | {"now": np.array([self.end_time]), "edges": self.latest_edges}

    def load_state_dict(self, state: State) -> None:
        self.latest_counts = ItemCounts(state["views"], state["purchases"], state["age"])
        self.end_time, self.latest_edges = int(state["now"][0]), state["edges"]
