"""The items and their attributes. A feature is one category:value pair."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import TEXT, UNKNOWN, IdMap
from sessionrank.data.limits import MAX_ITEM_ATTRIBUTES, check_item_count, check_sizes
from sessionrank.kernels.ragged import compute_offsets, compute_row_indices, expand_spans


def normalize_attribute_text(text: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """Unlike ids, attribute names and values are entered manually, so 'Red.' equals 'red'."""
    return pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")), ".")


@dataclass(frozen=True)
class Catalogue:
    """Item i has the features feature_indices[offsets[i] : offsets[i + 1]]."""

    items: IdMap
    categories: IdMap
    offsets: np.ndarray  # int64 [items + 1]
    feature_indices: np.ndarray  # int32 [attribute rows]
    feature_category: np.ndarray  # int32 [features]
    feature_value: pa.Array  # string [features]
    bin_edges: dict[str, list[float]] = field(default_factory=dict)  # by numeric category
    id_type: str = TEXT  # or the integer type in which the items' ids were given
    id_column: str = ""  # the item table's id column

    def __post_init__(self) -> None:
        check_item_count(len(self.items))
        hint = "Keep only the attributes that several items share."
        check_sizes(
            self.offsets,
            MAX_ITEM_ATTRIBUTES,
            lambda index: f"Item '{self.items.ids[index]}'",
            "attributes",
            hint,
        )

    @classmethod
    def from_ids(cls, items: IdMap) -> Catalogue:
        """Build a catalogue without attributes."""
        return cls.from_rows(items, *[pa.chunked_array([], pa.string())] * 3)

    @classmethod
    def from_rows(
        cls,
        items: IdMap,
        item_ids: pa.ChunkedArray,
        category_names: pa.ChunkedArray,
        value_names: pa.ChunkedArray,
    ) -> Catalogue:
        """Build from a long table of attributes. Row order and duplicate rows have no effect."""
        categories, values = (
            IdMap.from_columns(category_names).sorted(),
            IdMap.from_columns(value_names).sorted(),
        )
        pairs = categories.index(category_names).astype(np.int64) * len(values) + values.index(value_names)
        pairs, feature_indices = np.unique(pairs, return_inverse=True)
        rows = np.sort(items.index(item_ids).astype(np.int64) * len(pairs) + feature_indices)
        item_indices, feature_indices = np.divmod(rows[np.diff(rows, prepend=-1) > 0], max(len(pairs), 1))
        feature_category, feature_value = np.divmod(pairs, max(len(values), 1))
        return cls(
            items,
            categories,
            compute_offsets(np.bincount(item_indices, minlength=len(items))),
            feature_indices.astype(np.int32),
            feature_category.astype(np.int32),
            values.ids.take(feature_value),
        )

    def to_rows(self) -> list[pa.Array]:
        """Return the long table that `from_rows` takes."""
        return [
            self.items.ids.take(compute_row_indices(self.offsets)),
            self.categories.ids.take(self.feature_category[self.feature_indices]),
            self.feature_value.take(self.feature_indices),
        ]

    @staticmethod
    def format_feature_names(
        category_names: pa.ChunkedArray, value_names: pa.ChunkedArray
    ) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(category_names, value_names, "\0")

    @cached_property
    def features(self) -> IdMap:
        """Features by `format_feature_names`, which is comparable across catalogues."""
        return IdMap(
            self.format_feature_names(self.categories.ids.take(self.feature_category), self.feature_value)
        )

    def merge(self, later: Catalogue, allow_new_features: bool) -> Catalogue:
        """Merge `later`. Existing items keep their indices, and new items follow.

        For an item that has attributes in `later`, the categories of `later` replace the existing values.
        """
        if not allow_new_features:
            later = later.filter_attribute_rows(
                (self.features.index(later.features.ids) != UNKNOWN)[later.feature_indices]
            )
        has_new_attributes = np.append(later.has_attributes, False)[later.items.index(self.items.ids)]
        is_replaced = (later.categories.index(self.categories.ids) != UNKNOWN)[self.feature_category]
        earlier = self.filter_attribute_rows(
            ~(has_new_attributes[compute_row_indices(self.offsets)] & is_replaced[self.feature_indices])
        )
        rows = map(pa.chunked_array, zip(earlier.to_rows(), later.to_rows(), strict=True))
        merged = Catalogue.from_rows(IdMap.from_columns(self.items.ids, later.items.ids), *rows)
        bin_edges, id_column = self.bin_edges | later.bin_edges, later.id_column or self.id_column
        return replace(merged, bin_edges=bin_edges, id_type=later.id_type, id_column=id_column)

    @cached_property
    def has_attributes(self) -> np.ndarray:
        return np.diff(self.offsets) > 0

    def get_item_features(self, item_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets and features of the given items."""
        starts = self.offsets[item_indices]
        offsets, rows = expand_spans(starts, self.offsets[item_indices + 1] - starts)
        return offsets, self.feature_indices[rows]

    def drop_attributes(self) -> Catalogue:
        """Drop all attribute rows. Item and feature indices are unchanged."""
        return replace(self, offsets=np.zeros_like(self.offsets), feature_indices=self.feature_indices[:0])

    def find_categories(self, names: Collection[str]) -> np.ndarray:
        """Return each category's index, or UNKNOWN. An exact match precedes one in another letter case."""
        exact_indices = self.categories.lookup(names)
        keys = normalize_attribute_text(pa.array([str(name).strip() for name in names], pa.string()))
        casefolded_indices = IdMap(normalize_attribute_text(self.categories.ids)).index(keys)
        return np.where(exact_indices == UNKNOWN, casefolded_indices, exact_indices)

    def respell_categories(self, names: pa.Array) -> pa.Array:
        """Return `names` with each one that `find_categories` finds in this catalogue's spelling."""
        indices = self.find_categories(names.to_pylist())
        return pc.coalesce(self.categories.ids.take(pa.array(indices, mask=indices == UNKNOWN)), names)

    def drop_categories(self, categories: Collection[str]) -> Catalogue:
        """Drop the attribute rows of `categories`. Item and feature indices are unchanged."""
        return self.filter_attribute_rows(
            ~np.isin(self.feature_category, self.find_categories(categories))[self.feature_indices]
        )

    def filter_attribute_rows(self, row_mask: np.ndarray) -> Catalogue:
        """Keep the attribute rows in the mask `row_mask`. Item and feature indices are unchanged."""
        return replace(
            self,
            offsets=compute_offsets(row_mask)[self.offsets],
            feature_indices=self.feature_indices[row_mask],
        )
