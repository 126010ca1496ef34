"""A quick look at a pair, by which pairs that have no real chance can be told before they are compared."""

from collections.abc import Sequence

from prepline.linkage.fields import Field
from prepline.sql import Sql, case, cast, name, sql, total

# A typing error spares the start of a value or its end. Strangers share a century, or a mail provider.
_ENDS = "starts_with({l}, left({r}, 3)) OR ends_with({l}, right({r}, 3))"
_NEAR = {
    "date": "starts_with({l}, left({r}, 4)) OR ends_with({l}, right({r}, 4))",
    "email": "starts_with({l}, left({r}, 5))",
    "amount": "FALSE",
}


def likeness(fields: Sequence[Field]) -> Sql:
    """A number with a bit for each equal field, and above those the count of fields that are near or absent."""
    terms = []
    for index, field in enumerate(fields):
        sides = {side: name(f"{field.slot}_{side}") for side in "lr"}
        near = sql("{l} IS NULL OR {r} IS NULL OR " + _NEAR.get(field.form, _ENDS), **sides)
        branches = [(sql("{l} = {r}", **sides), 1 << index), (near, 1 << len(fields))]
        terms.append(cast(case(branches, 0), "BIGINT"))
    return total(terms)
