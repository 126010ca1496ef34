"""Values as JSON holds them."""

import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from hashlib import sha256
from json import dumps
from typing import Any


def plain(value: Any) -> Any:
    """What JSON cannot hold exactly (dates, decimals, infinities) becomes text that the engine casts back."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else repr(float(value))
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return "".join(f"\\x{byte:02X}" for byte in value)
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def fingerprint(value: Any) -> str:
    """A short digest that changes when the value does."""
    return sha256(dumps(plain(value)).encode()).hexdigest()[:16]
