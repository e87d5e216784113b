"""Timestamps, as milliseconds since 1970 in UTC."""

import numpy as np

MINUTE, DAY = 60_000, 86_400_000
CALENDAR_FIELD_SIZES = (12, 31, 7, 24)


def format_day(milliseconds: int) -> str:
    return str(np.datetime64(int(milliseconds), "ms").astype("datetime64[D]"))


def compute_calendar_fields(timestamps: np.ndarray) -> np.ndarray:
    """Return [timestamps, 4]: the zero-based month, day, weekday and hour in UTC."""
    day = timestamps // DAY
    month = day.astype("datetime64[D]").astype("datetime64[M]")
    first_day = month.astype("datetime64[D]").astype(np.int64)
    return np.stack(
        [month.astype(np.int64) % 12, day - first_day, (day + 3) % 7, timestamps % DAY * 24 // DAY], 1
    )
