import pytest
from support import values

from prepline.engines.duck import DuckEngine
from prepline.sources import connect, parse_source


class Result:
    def __init__(self, reading, warnings):
        self.reading, self.warnings = reading, " ".join(warnings)
        self.rows, self.schema = values(reading.rows), reading.schema
        self.types = {column: reading.rows.types[column] for column in self.rows}
        self.places = reading.rows.fetch("SELECT _file, _row FROM {rows} ORDER BY _order")
        self.lines = [row for _, row in self.places]
        rejected = reading.rejected
        self.rejected = (
            rejected.arrow("SELECT * FROM {rows} ORDER BY _file, _row").to_pylist() if rejected else []
        )
        self.rejected_lines = [row["_row"] for row in self.rejected]


@pytest.fixture(scope="session")
def shared_engine():
    with DuckEngine() as engine:
        yield engine


@pytest.fixture
def read(tmp_path, shared_engine):
    """Read a source; `content` is first written to its path."""

    def read(content=None, *, schema=None, files=(), since=None, head=None, **options):
        if content is not None:
            file = tmp_path / options.setdefault("path", "data.csv")
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        warnings = []
        asked = {"schema": schema, "files": files, "since": since, "head": head}
        reading = connect(parse_source(options), tmp_path).read(
            shared_engine, name="s", warn=warnings.append, **asked
        )
        return Result(reading, warnings)

    return read


@pytest.fixture
def column(read):
    """Read values as the column `x` of a file."""

    def column(*cells, **options):
        lines = "".join(f'r{number};"{cell}"\n' for number, cell in enumerate(cells))
        return read("id;x\n" + lines, header=1, **options)

    return column
