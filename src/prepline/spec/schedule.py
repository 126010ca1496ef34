"""When a pipeline runs by itself, and who is told how it went."""

import re
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, ConfigDict, SecretStr

from prepline.errors import suggest
from prepline.model import Model

_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_FORM = 'Give five fields: minute, hour, day, month and weekday, such as "30 2 * * *".'
_DAYS = re.compile(r"(?i)([^LW]+|([0-9]+,)*L) [^L#]+|\* \w+#[1-5]")
_SPECIAL_DAYS = "It knows the day `L` (the last), and after the day `*` a weekday like `1#2` (second Monday)."


def _valid_cron(cron: str) -> str:
    from cronsim import CronSim, CronSimError

    fields = cron.split()
    if cron in _SHORTHANDS:
        return cron
    # Prefect reads seconds last and most other programs first, so they pass only where that cannot mislead.
    if len(fields) == 6 and fields[:5] == ["*"] * 5:
        checked = [fields[5], *fields[:5]]
    elif len(fields) != 5:
        raise ValueError(f"{cron!r} is not a cron schedule. {_FORM}")
    elif not _DAYS.fullmatch(f"{fields[2]} {fields[4]}"):
        raise ValueError(f"{cron!r} has days that Prefect cannot plan. {_SPECIAL_DAYS}")
    else:
        # Prefect gives up on a day that its months never have, whatever the weekday.
        checked = [*fields[:4], "*"]
    try:
        CronSim(" ".join(checked), datetime.now(UTC))
        CronSim(f"* * * * {fields[4]}", datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"{cron!r} has a {str(error).lower()}. {_FORM}") from None
    return " ".join(fields)


def _known_zone(zone: str) -> str:
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{zone!r} is not a time zone. {suggest(zone, sorted(available_timezones()))}"
        ) from None
    return zone


def _web_address(secret: SecretStr) -> SecretStr:
    address = secret.get_secret_value().strip()
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    # A variable that is not set has a fault of its own.
    if not valid and "${" not in address:
        raise ValueError("expected an address that starts with https:// or http://")
    return SecretStr(address)


class Schedule(Model):
    cron: Annotated[str, AfterValidator(_valid_cron)]
    """Five fields: minute, hour, day, month and weekday."""
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"


class Notify(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    webhook: Annotated[SecretStr, AfterValidator(_web_address)]
    """Gets a JSON POST when a run is blocked or fails, and when one recovers."""
