"""Chinook in PostgreSQL, or a small generated database of its shape, with the usual snake_case names."""

import random
import re
import sqlite3
from contextlib import closing
from datetime import date, timedelta

from support import public_data

_SMALL = """
CREATE TABLE Employee (EmployeeId INTEGER PRIMARY KEY, LastName TEXT, ReportsTo INTEGER REFERENCES Employee);
CREATE TABLE Customer (
    CustomerId INTEGER PRIMARY KEY, City TEXT, Country TEXT, Email TEXT, SupportRepId INTEGER REFERENCES Employee);
CREATE TABLE Genre (GenreId INTEGER PRIMARY KEY, Name TEXT);
CREATE TABLE Track (TrackId INTEGER PRIMARY KEY, Name TEXT, GenreId INTEGER REFERENCES Genre);
CREATE TABLE PlaylistTrack (PlaylistId INTEGER, TrackId INTEGER REFERENCES Track, PRIMARY KEY (PlaylistId, TrackId));
CREATE TABLE Invoice (
    InvoiceId INTEGER PRIMARY KEY, CustomerId INTEGER REFERENCES Customer, InvoiceDate DATETIME,
    BillingCountry TEXT, Total NUMERIC(10,2));
CREATE TABLE InvoiceLine (
    InvoiceLineId INTEGER PRIMARY KEY, InvoiceId INTEGER REFERENCES Invoice, TrackId INTEGER REFERENCES Track,
    UnitPrice NUMERIC(10,2), Quantity INTEGER);
"""


def published():
    return sqlite3.connect(f"{public_data('chinook/Chinook_Sqlite.sqlite').as_uri()}?mode=ro", uri=True)


def generated():
    draw, database = random.Random(17), sqlite3.connect(":memory:")
    database.executescript(_SMALL)
    places = [("Leeds", "UK"), ("York", "UK"), ("Lyon", "France"), (None, "Peru")]
    days = [str(date(2021, 1, 1) + timedelta(25 * n)) for n in range(60)]
    rows = {
        "Employee": [(1, "First", None), (2, "Second", 1), (3, "Third", 1)],
        "Customer": [(n, *draw.choice(places), f"{n}@example.org", draw.randint(2, 3)) for n in range(1, 11)],
        "Genre": [(1, "Rock"), (2, "Jazz")],
        "Track": [(n, f"Track {n}", draw.choice([1, 2, None])) for n in range(1, 21)],
        "PlaylistTrack": [(playlist, track) for playlist in (1, 2) for track in (1, 2, 3)],
        "Invoice": [(n, n % 10 + 1, day, "UK", 1.98) for n, day in enumerate(days, 1)],
        "InvoiceLine": [
            (n + 1, n // 2 + 1, draw.randint(1, 20), 0.99, draw.randint(1, 3)) for n in range(120)
        ],
    }
    for table, values in rows.items():
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values[0]))})", values)
    return database


def copy(database, server):
    """Gives each table's primary key, and each foreign key as its table, its column and its target."""
    keys, references, script = {}, set(), []
    with closing(database):
        for (original,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            table = _snake(original)
            columns = database.execute(
                "SELECT name, type, pk FROM pragma_table_info(?)", [original]
            ).fetchall()
            keys[table] = [_snake(name) for name, _, place in sorted(columns, key=lambda c: c[2]) if place]
            typed = ", ".join(f"{_snake(name)} {kind}" for name, kind, _ in columns)
            typed = typed.replace("NVARCHAR", "varchar").replace("DATETIME", "timestamp")
            quoted = " || ', ' || ".join(f"quote({name})" for name, _, _ in columns)
            rows = ", ".join(f"({row})" for (row,) in database.execute(f"SELECT {quoted} FROM {original}"))
            script.append(f"CREATE TABLE {table} ({typed}, PRIMARY KEY ({', '.join(keys[table])}))")
            script.append(f"INSERT INTO {table} VALUES {rows}")
            foreign = database.execute('SELECT "from", "table" FROM pragma_foreign_key_list(?)', [original])
            references |= {(table, _snake(column), _snake(other)) for column, other in foreign}
    script += [
        f"ALTER TABLE {t} ADD FOREIGN KEY ({c}) REFERENCES {o} ON DELETE CASCADE" for t, c, o in references
    ]
    server.execute(*script)
    return keys, {(table, column, f"{other}.{keys[other][0]}") for table, column, other in references}


def _snake(name):
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
