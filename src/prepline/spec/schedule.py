"""When a pipeline runs by itself, and who is told how it went."""

import re
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, ConfigDict, SecretStr

from prepline.errors import suggest
from prepline.model import Model

if TYPE_CHECKING:
    from cronsim import CronSim

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = 'Give five fields: minute, hour, day, month and weekday, such as "30 2 * * *".'
_DAYS = re.compile(r"(?i)([^LW]+|([0-9]+,)*L) [^L#]+|\* \w+#[1-5]")
_SPECIAL_DAYS = "It knows the day `L` (the last), and after the day `*` a weekday like `1#2` (second Monday)."
_RANGE_TO_SUNDAY = re.compile(r"(?i)\b([1-7]|MON|TUE|WED|THU|FRI|SAT)-(SUN|0)\b")


def _parsed(cron: str, start: datetime, reverse: bool = False) -> "CronSim":
    from cronsim import CronSim

    minute, hour, day, month, weekday, *second = _SHORTHANDS.get(cron, cron).split()
    # cronsim takes the seconds first, and wants Sunday as 7 where it ends a range.
    fields = [*second, minute, hour, day, month, _RANGE_TO_SUNDAY.sub(r"\1-7", weekday)]
    return CronSim(" ".join(fields), start, reverse)


def _valid_cron(cron: str) -> str:
    from cronsim import CronSimError

    fields = _SHORTHANDS.get(cron, cron).split()
    # Prefect reads seconds last and most other programs first, so they pass only where that cannot mislead.
    if len(fields) != 5 and fields[:-1] != ["*"] * 5:
        raise ValueError(f"{cron!r} is not a cron schedule. {_FORM}")
    if not _DAYS.fullmatch(f"{fields[2]} {fields[4]}"):
        raise ValueError(f"{cron!r} has days that Prefect cannot show. {_SPECIAL_DAYS}")
    try:
        _parsed(cron, datetime.now(UTC))
        # A day that its months never have is a mistake, whatever the weekday.
        _parsed(" ".join([*fields[:4], "*"]), datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"{cron!r} has a {str(error).lower()}. {_FORM}") from None
    return " ".join(cron.split())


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
    # A variable that is not set has an error of its own.
    if not valid and "${" not in address:
        raise ValueError("expected an address that starts with https:// or http://")
    return SecretStr(address)


class Schedule(Model):
    cron: Annotated[str, AfterValidator(_valid_cron)]
    """Five fields: minute, hour, day, month and weekday."""
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"

    def __str__(self) -> str:
        return f"{self.cron} ({self.timezone})"

    def parsed(self, start: datetime, reverse: bool = False) -> "CronSim":
        """The values of each field, and an iterator over the matching times from `start`."""
        return _parsed(self.cron, start.astimezone(ZoneInfo(self.timezone)), reverse)

    def next_tick(self, after: datetime) -> datetime:
        """In UTC. When clocks change, an hourly schedule follows real time, and any other the wall clock."""
        times, zone = self.parsed(after), ZoneInfo(self.timezone)
        if len(times.hours) == 24:
            return next(_parsed(self._with_any_hour(), after.astimezone(zone))).astimezone(UTC)
        # A time in the skipped hour moves an hour later, so it may come after the times that follow it.
        start = after.astimezone(zone).replace(tzinfo=None) - timedelta(hours=1)
        ticks = (time.replace(tzinfo=zone).astimezone(UTC) for time in _parsed(self.cron, start))
        return min(islice((tick for tick in ticks if tick > after), len(times.minutes) + 1))

    def _with_any_hour(self) -> str:
        """cronsim repeats the repeated hour for `*`, but not for `0-23`."""
        minute, _, *rest = _SHORTHANDS.get(self.cron, self.cron).split()
        return " ".join([minute, "*", *rest])


class Notify(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    webhook: Annotated[SecretStr, AfterValidator(_web_address)]
    """Gets a JSON POST when a run is blocked or fails, and when one recovers."""
