"""A synthetic shop with known structure that models can learn and tests can check.

Each session has a preference: one value in each useful category. Each view, and the purchase, matches a
random subset of that preference and is otherwise sampled by the day's popularity. Other categories are noise.

With drift, item lifetimes are days, and one category reduces accuracy. Its tags duplicate the useful values,
but the mapping from values to tags changes several times late in the training period.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import CSVWriter, WriteOptions

from sessionrank.data.limits import MAX_ITEMS
from sessionrank.data.time import DAY
from sessionrank.errors import ConfigError
from sessionrank.kernels.ragged import compute_offsets, compute_row_indices
from sessionrank.readers import dressipi
from sessionrank.readers.source import TEST_PARTS
from sessionrank.runtime.atomic import stage_directory
from sessionrank.runtime.overwrite import check_directory_overwritable, check_file_overwritable

GROUND_TRUTH_FILE = "demo.json"  # its checksums identify the files that may be overwritten
USEFUL_VALUE_COUNTS = {7: 12, 23: 8, 41: 6}  # category: value count
NOISE_CATEGORIES = [category for category in range(1, 74) if category not in USEFUL_VALUE_COUNTS]
DRIFTING_CATEGORY = 13
TEST_DAYS = 7
LOG_EVENTS, LOG_ITEMS = "events.csv", "items.csv"

_TEST_START = np.datetime64("2021-06-01", "ms").astype(np.int64)
_MULTI_VALUED_CATEGORY = NOISE_CATEGORIES[0]
_LOG_CATEGORY_NAMES = "type", "colour", "brand"  # column names of the useful categories in a log
_VIEW_MATCH_PROBABILITY, _PURCHASE_MATCH_PROBABILITY = 0.75, 0.85  # per category
_REPEAT_PROBABILITY = 0.21  # that a view after the first repeats an earlier one
_DRIFT_POINTS = (0.72, 0.85, 1)  # fractions of the training period
_MAX_SESSION_LENGTH = 100
_BATCH_SIZE = 200_000  # sessions per batch, which bounds memory


@dataclass(frozen=True)
class _SyntheticCatalogue:
    ids: np.ndarray  # [items]
    useful_values: np.ndarray  # [items, useful categories]
    base_demand: np.ndarray
    launch_days: np.ndarray  # in days from the start of the test
    lifetimes: np.ndarray
    # For each subset of the useful categories: the items sorted by their values in it, and for each
    # item the span of that order in which those values equal the item's.
    order: np.ndarray  # [subsets, items]
    spans: np.ndarray  # [subsets, items, 2]
    tags: np.ndarray | None  # [items, useful categories], the values of the drifting category

    @classmethod
    def from_random(
        cls, item_count: int, day_count: int, drift: bool, rng: np.random.Generator
    ) -> "_SyntheticCatalogue":
        sizes = np.array(list(USEFUL_VALUE_COUNTS.values()))
        useful_values = rng.integers(sizes, size=(item_count, len(sizes)))
        subsets = np.arange(2 ** len(sizes))[:, None] >> np.arange(len(sizes)) & 1
        keys = (subsets * sizes.max() ** np.arange(len(sizes))) @ useful_values.T
        span = [[np.searchsorted(np.sort(key), key, side) for side in ("left", "right")] for key in keys]
        launch_days = rng.uniform(-day_count - 30, TEST_DAYS - 1, item_count)
        launch_days[: max(2, item_count // 5)] = -day_count - 1  # some items are available on every day
        drift_phases = np.searchsorted(_DRIFT_POINTS, 1 + launch_days / day_count)
        return cls(
            rng.choice(item_count + item_count // 5, item_count, replace=False) + 1,
            useful_values,
            rng.lognormal(0, 1, item_count),
            launch_days,
            rng.uniform(10, 60, item_count) / (10 if drift else 1),
            np.argsort(keys, axis=1, kind="stable"),
            np.transpose(span, (0, 2, 1)),
            compute_offsets(sizes)[:-1] + (useful_values + drift_phases[:, None]) % sizes if drift else None,
        )

    def compute_demand(self, day: int) -> np.ndarray:
        """Return each item's demand: zero before its launch, then decaying exponentially."""
        age = day - self.launch_days
        return np.where(age >= 0, self.base_demand * (0.02 + np.exp(-age.clip(0) / self.lifetimes)), 0)

    def sample_items(
        self,
        prototypes: np.ndarray,
        match_probability: float,
        cumulative_demand: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Sample an item similar to each of `prototypes`. `cumulative_demand` sums demand along `order`."""
        category_count = self.useful_values.shape[1]
        is_matched = rng.random((len(prototypes), category_count)) < match_probability
        subset = is_matched @ (1 << np.arange(category_count))
        span = self.spans[subset, prototypes] + (subset * len(self.ids))[:, None]
        low, high = cumulative_demand[span].T
        sampled = np.searchsorted(cumulative_demand, rng.uniform(low, high), "right") - 1
        return self.order.ravel()[sampled.clip(span[:, 0], span[:, 1] - 1)]

    def generate_attributes(self, rng: np.random.Generator) -> pa.Table:
        all_items = np.arange(len(self.ids))
        rows = [
            (all_items, category, self.useful_values[:, index])
            for index, category in enumerate(USEFUL_VALUE_COUNTS)
        ]
        if self.tags is not None:
            rows += [(all_items, DRIFTING_CATEGORY, column) for column in self.tags.T]
        for category in [*_list_noise_categories(self.tags is not None), _MULTI_VALUED_CATEGORY]:
            item_indices = all_items[rng.random(len(all_items)) < 0.02 + 0.9 * rng.random() ** 3]
            # As in real catalogues, a few values of a category are far more common than the rest.
            values = rng.integers(2, 24) * rng.random(len(item_indices)) ** 3
            rows.append((item_indices, category, values.astype(np.int64)))
        # Packed as item, category (2 digits) and value (2 digits), to sort and to drop repeats at once.
        packed = np.sort(
            np.concatenate(
                [self.ids[indices] * 10_000 + category * 100 + value for indices, category, value in rows]
            )
        )
        packed = packed[np.diff(packed, prepend=0) > 0]
        return pa.table([packed // 10_000, packed // 100 % 100, packed % 10_000], dressipi.ATTRIBUTE_COLUMNS)


def _list_noise_categories(drift: bool) -> list[int]:
    return [category for category in NOISE_CATEGORIES if not (drift and category == DRIFTING_CATEGORY)]


def _generate_sessions(
    catalogue: _SyntheticCatalogue, day: int, ids: np.ndarray, truncate: bool, rng: np.random.Generator
) -> tuple[pa.Table, pa.Table]:
    """Return the views and purchases of the sessions `ids` on `day`."""
    demand = catalogue.compute_demand(day)
    cumulative_demand = np.append(0, demand[catalogue.order].cumsum())
    prototypes = rng.choice(len(demand), len(ids), p=demand / demand.sum())  # defines the preference
    purchased_items = catalogue.sample_items(prototypes, _PURCHASE_MATCH_PROBABILITY, cumulative_demand, rng)

    lengths = np.ceil(rng.lognormal(0.9, 1.05, len(ids))).clip(1, _MAX_SESSION_LENGTH).astype(np.int64)
    offsets = compute_offsets(lengths)
    session_indices = compute_row_indices(offsets)
    positions = np.arange(len(session_indices)) - offsets[session_indices]
    viewed_items = np.empty(len(session_indices), np.int64)
    pending, match_probability = np.arange(len(session_indices)), _VIEW_MATCH_PROBABILITY
    while pending.size:  # as in the challenge, the purchased item is never among the views
        viewed_items[pending] = catalogue.sample_items(
            prototypes[session_indices[pending]], match_probability, cumulative_demand, rng
        )
        pending, match_probability = (
            pending[viewed_items[pending] == purchased_items[session_indices[pending]]],
            match_probability * 0.8,
        )
    is_repeat = (positions > 0) & (rng.random(len(session_indices)) < _REPEAT_PROBABILITY)
    viewed_items[is_repeat] = viewed_items[
        (offsets[session_indices] + rng.random(len(session_indices)) * positions)[is_repeat].astype(int)
    ]

    intervals = rng.lognormal(10.5, 1.2, len(session_indices)).astype(np.int64) + 1  # median: 36 seconds
    elapsed_times = compute_offsets(intervals)
    start_times = (
        _TEST_START + day * DAY + rng.integers(DAY * 7 // 8, size=len(ids)) - elapsed_times[offsets[:-1]]
    )
    visible_lengths = np.ceil(lengths * rng.uniform(0.5, 1, len(ids))) if truncate else lengths
    rows = rng.permutation(np.flatnonzero(positions < visible_lengths[session_indices]))
    views = _build_event_table(
        ids[session_indices[rows]],
        catalogue.ids[viewed_items[rows]],
        start_times[session_indices[rows]] + elapsed_times[rows],
    )
    return views, _build_event_table(
        ids, catalogue.ids[purchased_items], start_times + elapsed_times[offsets[1:]]
    )


def _build_event_table(session_ids: np.ndarray, item_ids: np.ndarray, timestamps: np.ndarray) -> pa.Table:
    text = pa.array(timestamps, pa.timestamp("ms")).cast(pa.string())
    date = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")  # 3, 2, 1 or 0 fractional digits
    return pa.table({"session_id": session_ids, "item_id": item_ids, "date": date})


def _iter_daily_batches(ids: np.ndarray, days: range) -> Iterator[tuple[int, np.ndarray]]:
    for day, day_ids in zip(days, np.array_split(ids, len(days)), strict=True):
        for start in range(0, len(day_ids), _BATCH_SIZE):
            yield day, day_ids[start : start + _BATCH_SIZE]


def _generate_dressipi_tables(
    session_count: int, item_count: int, day_count: int, drift: bool, rng: np.random.Generator
) -> Iterator[tuple[str, pa.Table]]:
    """Yield (file name, batch) pairs of the Dressipi layout, in write order."""
    catalogue = _SyntheticCatalogue.from_random(item_count, day_count, drift, rng)
    yield dressipi.ITEM_FEATURES, catalogue.generate_attributes(rng)
    test_session_count = max(session_count // 20, min(session_count, 1000))
    ids = rng.permutation(session_count + 2 * test_session_count) + 1
    for day, batch_ids in _iter_daily_batches(ids[:session_count], range(-day_count, 0)):
        yield from zip(
            (dressipi.TRAIN_SESSIONS, dressipi.TRAIN_PURCHASES),
            _generate_sessions(catalogue, day, batch_ids, False, rng),
            strict=True,
        )
    # The items purchased in the test, plus enough available items to fill every list.
    candidates = [
        catalogue.ids[np.argsort(-catalogue.compute_demand(0), kind="stable")[: 2 * _MAX_SESSION_LENGTH]]
    ]
    for part, part_ids in zip(TEST_PARTS, ids[session_count:].reshape(2, -1), strict=True):
        for day, batch_ids in _iter_daily_batches(part_ids, range(TEST_DAYS)):
            views, purchases = _generate_sessions(catalogue, day, batch_ids, True, rng)
            yield dressipi.TEST_SESSIONS.format(part=part), views
            yield dressipi.TEST_PURCHASES.format(part=part), purchases
            candidates.append(purchases["item_id"].to_numpy())
    yield dressipi.CANDIDATES, pa.table({"item_id": np.unique(np.concatenate(candidates))})


def _generate_log_tables(
    session_count: int, item_count: int, day_count: int, drift: bool, rng: np.random.Generator
) -> Iterator[tuple[str, pa.Table]]:
    """Yield (file name, batch) pairs of an event log and its item table."""
    catalogue = _SyntheticCatalogue.from_random(item_count, day_count, drift, rng)
    columns = {
        name: pa.array(values).cast(pa.string())
        for name, values in zip(_LOG_CATEGORY_NAMES, catalogue.useful_values.T, strict=True)
    }
    columns = {name: pc.binary_join_element_wise(name, text, "-") for name, text in columns.items()}
    yield (
        LOG_ITEMS,
        pa.table(
            {
                "item_id": _format_skus(catalogue.ids),
                **columns,
                "price": rng.lognormal(3.5, 0.6, item_count).round(2),
            }
        ),
    )
    for day, batch_ids in _iter_daily_batches(np.arange(1, session_count + 1), range(-day_count, 0)):
        parts = zip(
            _generate_sessions(catalogue, day, batch_ids, False, rng), ("view", "purchase"), strict=True
        )
        events = pa.concat_tables(
            rows.append_column("event", pa.repeat(event_type, len(rows))) for rows, event_type in parts
        )
        yield (
            LOG_EVENTS,
            events.set_column(1, "item_id", _format_skus(events["item_id"].to_numpy())).sort_by("date"),
        )


def _format_skus(ids: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("sku", pa.array(ids).cast(pa.string()), "-")


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_saved_digests(path: Path) -> dict[str, str]:
    """Return the checksums in a `GROUND_TRUTH_FILE`, or {} if `path` is not one."""
    try:
        return dict(json.loads(path.read_bytes())["sha256"]) if path.is_file() else {}
    except (ValueError, KeyError, TypeError):
        return {}


def _check_demo_directory(directory: Path, is_log: bool) -> None:
    """Reject any other CSV file, even one that would not be replaced: it would be read with the demo."""
    digests = _read_saved_digests(directory / GROUND_TRUTH_FILE)

    def is_allowed(path: Path) -> bool:
        return path.suffix != ".csv" or (path.is_file() and _compute_digest(path) == digests.get(path.name))

    check_directory_overwritable(directory, is_allowed, "demo data")
    check_file_overwritable(directory / GROUND_TRUTH_FILE, lambda _: bool(digests), "demo data")
    if any((name in (LOG_EVENTS, LOG_ITEMS)) != is_log and (directory / name).exists() for name in digests):
        raise ConfigError(f"{directory} holds demo data in another layout. Choose an empty directory.")


def write_demo(
    directory: Path, sessions: int, items: int, days: int, seed: int, drift: bool = False, log: bool = False
) -> None:
    """Write `sessions` training sessions over `days` days, then a test week with a tenth as many."""
    for name, value, minimum, maximum in (
        ("sessions", sessions, 1, 10**8),
        ("items", items, 10, MAX_ITEMS),
        ("days", days, 1, 10**4),
        ("seed", seed, 0, 2**32 - 1),
    ):
        if not minimum <= value <= maximum:
            raise ConfigError(f"{name} must be from {minimum} to {maximum:,}, not {value}.")
    _check_demo_directory(directory, log)
    write_options = WriteOptions(quoting_style="none", quoting_header="none")
    with (
        stage_directory(directory, lambda _: _check_demo_directory(directory, log)) as staging_directory,
        ExitStack() as open_writers,
    ):
        writers: dict[str, CSVWriter] = {}
        generate_tables = _generate_log_tables if log else _generate_dressipi_tables
        for name, table in generate_tables(sessions, items, days, drift, np.random.default_rng(seed)):
            if name not in writers:
                writers[name] = open_writers.enter_context(
                    CSVWriter(staging_directory / name, table.schema, write_options=write_options)
                )
            writers[name].write(table)
        open_writers.close()
        ground_truth = {
            "useful_categories": list(_LOG_CATEGORY_NAMES if log else USEFUL_VALUE_COUNTS),
            "useless_categories": ["price"] if log else _list_noise_categories(drift),
            "harmful_categories": [DRIFTING_CATEGORY] * (drift and not log),
        }
        parameters = {"sessions": sessions, "items": items, "days": days, "seed": seed}
        digests = {name: _compute_digest(staging_directory / name) for name in writers}
        (staging_directory / GROUND_TRUTH_FILE).write_text(
            json.dumps({**parameters, **ground_truth, "sha256": digests})
        )
