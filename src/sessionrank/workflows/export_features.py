"""Exporting a feature set as CSV tables, for inspection or other tools. Training does not read them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from sessionrank.config.feature_sets import FeatureSet
from sessionrank.data.dataset import Dataset
from sessionrank.features.attributes import select_attributes
from sessionrank.features.derived import DerivedFeatures
from sessionrank.readers.dressipi import ATTRIBUTE_COLUMNS
from sessionrank.readers.writers import write_csv_batches
from sessionrank.runtime.atomic import stage_directory
from sessionrank.runtime.overwrite import check_file_overwritable, match_prefix

ATTRIBUTES_FILE, VIEWS_FILE = "feature_attributes.csv", "feature_views.csv"
_VIEW_COLUMNS = ["session_id", "item_id", "date"]
_BATCH_SIZE = 2**19  # events per batch


def export_features(feature_set: FeatureSet, data: Dataset, output_directory: Path) -> dict[str, str]:
    """Write the selected attributes and each training view's derived features. Return a summary."""
    catalogue, derived_features = select_attributes(feature_set, data.catalogue), DerivedFeatures(feature_set)
    derived_features.fit(data)
    category_indices = catalogue.feature_category[catalogue.feature_indices]
    summary = {"categories": f"{len(np.unique(category_indices))} of {len(catalogue.categories)}"}
    for name, edges in zip(
        derived_features.names, map(np.unique, derived_features.latest_edges), strict=True
    ):
        summary[name] = "latest bin edges " + ", ".join(f"{edge:.4g}" for edge in edges[np.isfinite(edges)])
    view_batches = (
        _build_view_table(data, derived_features, rows)
        for rows in data.sessions.iter_batch_slices(_BATCH_SIZE, _BATCH_SIZE)
    )
    tables: dict[str, tuple[Iterable[pa.Table], list[str]]] = {
        ATTRIBUTES_FILE: ([pa.table(catalogue.to_rows(), ATTRIBUTE_COLUMNS)], ATTRIBUTE_COLUMNS),
        VIEWS_FILE: (view_batches, _VIEW_COLUMNS),
    }

    def check_outputs() -> None:
        for file_name, (_, columns) in tables.items():
            check_file_overwritable(
                output_directory / file_name, match_prefix(",".join(columns)), "a feature table"
            )

    check_outputs()
    with stage_directory(output_directory, lambda _: check_outputs()) as staging_directory:
        for file_name, (batches, _) in tables.items():
            row_count = write_csv_batches(batches, staging_directory / file_name)
            summary[str(output_directory / file_name)] = f"{row_count:,} rows"
    return summary


def _build_view_table(data: Dataset, derived_features: DerivedFeatures, rows: slice) -> pa.Table:
    views = data.sessions.slice(rows.start, rows.stop).select_views()
    session_ids = data.session_ids[rows].take(views.session_indices)
    event_columns = (
        session_ids,
        data.catalogue.items.ids.take(views.item_indices),
        pa.array(views.timestamps, pa.timestamp("ms")),
    )
    columns = dict(zip(_VIEW_COLUMNS, event_columns, strict=True))
    if derived_features.names:
        values = derived_features.compute_values(views, point_in_time=True)
        bins = derived_features.assign_bins(values, views, point_in_time=True)
        for index, name in enumerate(derived_features.names):
            columns |= {name: values[:, index], f"{name}-bin": bins[:, index]}
    return pa.table(columns)
