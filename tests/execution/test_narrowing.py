"""A query over a wide relation names only the columns that it reads."""

import pytest

from prepline.sql import Sql, columns_read, name, sql


def wide(engine, width):
    rows = engine.query("SELECT {all}", all=[sql("{n} AS {c}", n=n, c=name(f"C{n}")) for n in range(width)])
    rows = rows.store()
    return rows.with_columns({c: sql("{x} + 1", x=name(c)) for c in rows.types}).where(sql("c1 > 0"))


def test_a_querys_length_does_not_depend_on_the_width(engine, monkeypatch):
    relations, queries, fetch = [wide(engine, 100), wide(engine, 400)], [], engine.fetch
    monkeypatch.setattr(engine, "fetch", lambda query: queries.append(query.text) or fetch(query))
    assert [rows.aggregate([sql("max({x})", x=name("C7"))]) for rows in relations] == [[8], [8]]
    assert len(queries[0]) == len(queries[1]) < 300


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("SELECT c7 * C8 FROM {rows}", 72),
        ("SELECT /* it's */ c7 -- isn't\n FROM {rows}", 8),
        ("SELECT length($$'$$ || e'\\'') + \"c7\" FROM {rows}", 10),
        ("SELECT c{n} FROM {rows}", 8),
        ("SELECT COLUMNS('^C7$') FROM {rows}", 8),
        ("SELECT #8 FROM {rows}", 8),
        ("SELECT t.* FROM {rows} AS t", 1),
        ("SELECT DISTINCT ON (c7) * FROM {rows}", 1),
        ("FROM {rows}", 1),
    ],
)
def test_a_column_is_kept_however_a_template_reads_it(engine, template, expected):
    assert wide(engine, 70).fetch(template, n=7)[0][0] == expected


def test_names_are_carried_and_values_are_not():
    read = columns_read([sql("{x} = {text} AND {rest}", x=name('A "b"'), text="c", rest=Sql("d <> 'e'"))])
    assert read & {'a "b"', "c", "d", "e"} == {'a "b"', "d"}
