"""Read how long a server that answers 429 asks its clients to wait."""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from time import time

DEFAULT_WAIT = 10
MAX_WAIT = 300  # This is the hub's window. A server that wants more says so again.


def seconds_to_wait(headers: Mapping[str, str]) -> int:
    """Take the longest wait that RateLimit or Retry-After names, plus a second because servers round down."""
    limits = (dict(re.findall(r";\s*([rt])=([0-9]+)", each)) for each in headers.get("RateLimit", "").split(","))
    waits = [float(limit["t"]) for limit in limits if limit.get("r") == "0" and "t" in limit]
    if re.fullmatch("[0-9]+", retry_after := headers.get("Retry-After", "")):
        waits.append(float(retry_after))
    elif moment := _timestamp(retry_after):
        waits.append(moment - (_timestamp(headers.get("Date", "")) or time()))
    return int(min(max(0, *waits) if waits else DEFAULT_WAIT, MAX_WAIT)) + 1


def _timestamp(date: str) -> int | None:
    with suppress(ValueError, OverflowError):
        return mktime_tz(parsed) if (parsed := parsedate_tz(date)) else None
    return None
