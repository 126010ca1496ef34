"""The names of a new project's tables."""

from collections import Counter
from collections.abc import Callable, Sequence

from prepline.names import distinct_names, normalise
from prepline.sources.connectors.catalog import CatalogTable

_LONGEST_NAME = 48


def table_name(text: str) -> str:
    name = normalise(text)[:_LONGEST_NAME].strip("_") or "data"
    return f"data_{name}" if name[0].isdigit() else name


def names_in_database(
    tables: Sequence[CatalogTable], taken: Sequence[str], warn: Callable[[str], None]
) -> list[str]:
    """A table whose own name needs no change keeps it, and every table can be given a history later."""
    wanted = [table_name(name) for name in _with_schemas(tables)]
    order = sorted(range(len(tables)), key=lambda n: wanted[n] != tables[n].name)
    histories = {f"{name}_history": name for name in (*wanted, *taken)}
    names = dict(zip(order, distinct_names((wanted[n] for n in order), [*taken, *histories]), strict=True))
    for n, table in enumerate(tables):
        if names[n] != wanted[n]:
            owner = f"the history of {histories[wanted[n]]}" if wanted[n] in histories else "another table"
            warn(f"{table.schema}.{table.name} is named {names[n]}, because {wanted[n]} is for {owner}.")
    return [names[n] for n in range(len(tables))]


def _with_schemas(tables: Sequence[CatalogTable]) -> list[str]:
    """A name that several schemas have gets the schema before it, unless that schema comes first on the path."""
    schemas = Counter(name for name, _ in {(normalise(table.name), table.schema) for table in tables})
    default = next((table.schema for table in tables if table.is_on_path), None)
    return [
        table.name
        if schemas[normalise(table.name)] == 1 or table.schema == default
        else f"{table.schema} {table.name}"
        for table in tables
    ]
