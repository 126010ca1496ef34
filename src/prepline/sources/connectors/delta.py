"""Delta tables, whose log says which rows of which files are current."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from prepline import extras
from prepline.errors import DataError, PassingFault, PreplineError
from prepline.plain import fingerprint
from prepline.remote.credentials import scrubbed, secrets_in
from prepline.sources.connectors import database
from prepline.sources.connectors.base import Connector
from prepline.sources.connectors.frames import FrameBuffer
from prepline.sources.files import Digests
from prepline.sources.options import FileSource, Options
from prepline.sources.parts import Job, Part, Span
from prepline.sql import literal, name

if TYPE_CHECKING:
    import pyarrow as pa

# deltalake gives no status apart from its message. It has by then tried ten times.
_TRANSIENT = re.compile(r"(?i)\b(408|429|50[0234]) [A-Z]|error sending request|timed out|response body")
_REFUSED = re.compile(r"(?i)\b40[13] [A-Z]|privileges|credential")
# fsspec's names, so that one set of options serves both libraries.
_S3_OPTIONS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "anon": "aws_skip_signature",
    "region_name": "aws_region",
}


class DeltaSource(FileSource):
    has_files = False

    @model_validator(mode="after")
    def _has_no_layout(self) -> Self:
        for option in ("member", *self.layout_options):
            if option != "format" and getattr(self, option) is not None:
                raise ValueError(f"`{option}` does not apply to a Delta table")
        return self


class DeltaConnector(Connector[DeltaSource]):
    options = DeltaSource

    @classmethod
    def accepts(cls, options: Options) -> bool:
        return super().accepts(options) and options.get("format") == "delta"

    def local_files(self) -> list[Path]:
        return (
            []
            if self.source.is_remote
            else list((self.root / Path(self.source.path).expanduser()).rglob("*"))
        )

    def version(self, digests: Digests | None = None) -> str:
        with self._reporting_errors():
            return fingerprint([self._table.metadata().id, self._table.version()])

    def parts(self, job: Job[DeltaSource]) -> list[Part]:
        import pyarrow as pa

        with self._reporting_errors():
            schema = pa.schema(self._table.schema().to_arrow())
            columns = [schema.names[n] for n in database.wanted_positions(job, schema.names)]
            buffer = FrameBuffer(job)
            buffer.add(self._table.scan(columns=columns, predicate=_new(job, schema)))
        # A scan gives the rows in any order, and a split or a `dedupe` must not depend on that.
        part = buffer.one_part()
        rows = part.rows.query("SELECT * FROM {rows} ORDER BY ALL").store()
        return [replace(part, rows=rows, spans=[Span(0, 1, buffer.size)])]

    @cached_property
    def _table(self) -> Any:
        """At one version for the whole run."""
        extras.require("deltalake")
        from deltalake import DeltaTable

        source = self.source
        address = source.path if source.is_remote else str(self.root / Path(source.path).expanduser())
        return DeltaTable(address, storage_options=_storage_options(source) or None)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except PreplineError:
            raise
        except Exception as error:  # noqa: BLE001 - it raises its own errors, Arrow's and plain ones
            place, secrets = (
                self.source.place,
                secrets_in(self.source.given_path, self.source.storage_options),
            )
            cause = " ".join(re.sub(r"\x1b\[\d*m|↳", "", scrubbed(str(error), secrets)).split())[:600]
            if type(error).__name__ == "TableNotFoundError":
                raise DataError(
                    f"{place} is no Delta table. Name the folder that holds `_delta_log`."
                ) from None
            if _TRANSIENT.search(cause) and not _REFUSED.search(cause):
                raise PassingFault(f"{place} is not available ({cause}).") from None
            raise DataError(
                f"{place} cannot be read ({cause}). Check the address, `storage_options` and the table's files."
            ) from None


def _storage_options(source: DeltaSource) -> dict[str, str]:
    given = dict(source.storage_options)
    if source.path.lower().startswith(("s3://", "s3a://")):
        given |= given.pop("client_kwargs", {})
        given = {_S3_OPTIONS.get(option, option): value for option, value in given.items()}
        if str(given.get("endpoint_url")).startswith("http://"):
            given.setdefault("allow_http", True)
    return {
        option: str(value).lower() if isinstance(value, bool) else str(value)
        for option, value in given.items()
    }


def _new(job: Job[DeltaSource], schema: "pa.Schema") -> str | None:
    """With it, the scan skips the files whose statistics lie outside the cursor's range."""
    from pyarrow import types

    if (position := database.cursor_position(job, schema.names)) is None:
        return None
    kind, x, conditions = schema.field(position).type, name(schema.names[position]), []
    for operator, end in database.cursor_bounds(job):
        if isinstance(end, datetime) and (types.is_timestamp(kind) or types.is_date(kind)):
            value = end.date().isoformat() if types.is_date(kind) else end.isoformat() + "Z" * bool(kind.tz)
            conditions.append(f"({x} IS NULL OR {x} {operator} {literal(value)})")
        elif isinstance(end, int) and types.is_integer(kind):
            conditions.append(f"({x} IS NULL OR {x} {operator} {end})")
    return " AND ".join(conditions) or None
