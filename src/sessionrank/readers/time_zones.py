"""Time zone suffixes of timestamps. DuckDB rejects most abbreviations, and maps BST to Bangladesh."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import IdMap
from sessionrank.data.time import MINUTE

# CST is US Central time, as in RFC 5322.
_ABBREVIATIONS_BY_HOURS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "PDT MST",
    -6: "MDT CST",
    -5: "CDT EST",
    -4: "EDT",
    -3: "BRT ART",
    0: "Z UT UTC GMT WET",
    1: "BST CET MEZ WEST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT TRT IDT",
    5: "PKT",
    5.5: "IST",
    7: "ICT WIB",
    8: "SGT HKT PHT MYT AWST",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS = {name: hours for hours, names in _ABBREVIATIONS_BY_HOURS.items() for name in names.split()}
_ZONE_PATTERN = (
    r"(?i)^(?P<local>.*?[ T]\d\d?(?::\d\d(?::\d\d(?:\.\d+)?)?)?(?: ?[AP]M)?)"
    r" ?(?P<zone>(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?(?: [A-Z]{3,4})?|Z|UT|[A-Z]{3,4})$"
)
_OFFSET_PATTERN = re.compile(r"([-+])(\d\d?):?(\d\d)?(?: |$)")


def has_zone_abbreviation(text: pa.ChunkedArray) -> bool:
    """Return whether any cell ends in "T", as all the abbreviations that DuckDB misreads do."""
    return any(pc.any(pc.ends_with(text, suffix)).as_py() for suffix in "Tt")


def split_zones(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray, np.ndarray]:
    """Return the local times, their UTC offsets in milliseconds, and a mask of unknown zones."""
    parts = pc.extract_regex(text, _ZONE_PATTERN)
    zones, zone_indices = IdMap.encode(pc.utf8_upper(pc.struct_field(parts, "zone").fill_null("UTC")))
    names = zones.ids.to_pylist()
    # IST is Indian time, unless it alternates with Irish winter time or Israeli summer time.
    hours_by_name = _HOURS | ({"IST": 2} if "IDT" in names else {"IST": 1} if "GMT" in names else {})
    hours = np.array([hours_by_name.get(name, _parse_offset_hours(name)) for name in names], float)
    offsets = (np.nan_to_num(hours) * 60 * MINUTE).round().astype(np.int64)
    local_times = pc.coalesce(pc.struct_field(parts, "local"), text)
    return local_times, offsets[zone_indices], np.isnan(hours)[zone_indices]


def _parse_offset_hours(zone: str) -> float:
    if not (match := _OFFSET_PATTERN.search(zone)) or int(match[2]) > 14:
        return np.nan
    return (int(match[2]) + int(match[3] or 0) / 60) * (-1 if match[1] == "-" else 1)
