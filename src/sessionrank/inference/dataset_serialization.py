"""Serialization of a model's training data, under the keys of the saved format."""

import pyarrow as pa

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import Sessions
from sessionrank.inference.model_directory import ModelArchive


def serialize_dataset(data: Dataset) -> ModelArchive:
    catalogue, sessions = data.catalogue, data.sessions
    metadata = {
        "task": data.task,
        "cut": data.truncate_sessions,
        "shortest_input": data.min_prefix_length,
        "dated": data.has_timestamps,
        "ended": data.end_time_override,
        "read_as": data.source_schema,
        "catalogue": {
            "bin_edges": catalogue.bin_edges,
            "id_type": catalogue.id_type,
            "id_column": catalogue.id_column,
        },
    }
    ids = {
        "items": catalogue.items.ids,
        "categories": catalogue.categories.ids,
        "values": catalogue.feature_value,
    }
    arrays = {
        "catalogue/offsets": catalogue.offsets,
        "catalogue/feature": catalogue.feature_indices,
        "catalogue/feature_category": catalogue.feature_category,
        "sessions/offsets": sessions.offsets,
        "sessions/item": sessions.item_indices,
        "sessions/time": sessions.timestamps,
        "sessions/kind": sessions.event_types,
    }
    if data.candidates is not None:
        arrays["candidates"] = data.candidates
    return ModelArchive(metadata, {key: column.to_pylist() for key, column in ids.items()}, arrays)


def deserialize_dataset(archive: ModelArchive) -> Dataset:
    metadata, arrays = archive.metadata, archive.arrays
    ids = {key: pa.array(values, pa.string()) for key, values in archive.ids.items()}
    catalogue = Catalogue(
        items=IdMap(ids["items"]),
        categories=IdMap(ids["categories"]),
        offsets=arrays["catalogue/offsets"],
        feature_indices=arrays["catalogue/feature"],
        feature_category=arrays["catalogue/feature_category"],
        feature_value=ids["values"],
        bin_edges=metadata["catalogue"]["bin_edges"],
        id_type=metadata["catalogue"]["id_type"],
        id_column=metadata["catalogue"]["id_column"],
    )
    sessions = Sessions(*(arrays[f"sessions/{key}"] for key in ("offsets", "item", "time", "kind")))
    return Dataset(
        catalogue,
        sessions,
        pa.nulls(len(sessions)),
        arrays.get("candidates"),
        task=metadata["task"],
        truncate_sessions=metadata["cut"],
        min_prefix_length=metadata["shortest_input"],
        has_timestamps=metadata["dated"],
        end_time_override=metadata["ended"],
        source_schema=metadata["read_as"],
    )
