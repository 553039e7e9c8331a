"""Times and durations. Everything stored or sent is in milliseconds, since the epoch or long."""

import re
import time
from datetime import UTC, datetime

from qinglong.core.refusals import invalid

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
EPOCH = datetime.fromtimestamp(0, UTC)

_UNITS_MS = {"ms": 1, "s": SECOND_MS, "m": MINUTE_MS, "h": HOUR_MS, "d": DAY_MS}


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def format_time(epoch_ms: int) -> str:
    return datetime.fromtimestamp(epoch_ms // SECOND_MS, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_duration_ms(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,3})?)(ms|s|m|h|d)", text)
    if match is None:
        raise invalid("A duration is a number and a unit (ms, s, m, h or d), such as 90s or 7d.")
    return round(float(match[1]) * _UNITS_MS[match[2]])
