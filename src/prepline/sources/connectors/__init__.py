"""Tables and queries of databases. Each is opened for reading only."""

from prepline.sources.connectors.duck import read_duckdb
from prepline.sources.connectors.postgres import read_postgres
from prepline.sources.connectors.sqlite import read_sqlite
from prepline.sources.parts import Job, Part
from prepline.spec.source import scheme_of


def read_database(job: Job) -> Part:
    readers = {"sqlite": read_sqlite, "duckdb": read_duckdb}
    return readers.get(scheme_of(job.source.url or ""), read_postgres)(job)
