"""Precomputed cube queries, so that the page can roll up and drill down without a server."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import combinations, islice, product
from typing import Any

from prepline.dashboard.redactor import Budget, PageRedactor, shortened
from prepline.outputs.cubes.routing import definition_in, route
from prepline.plain import plain
from prepline.sql import name
from prepline.variables import VariableError
from prepline.warehouse.release import Release

MOST_ANSWERS = 64
MOST_CELLS = 2000
_MOST_ROWS_READ = 1_000_000
_LISTED_CUBOIDS = 500
_COUNT = re.compile(r'(?i)\(*count\((distinct )?"([^"]|"")+"\)+')


def explorer(release: Release, cube: str, redactor: PageRedactor, budget: Budget) -> dict[str, Any]:
    definition = definition_in(release, cube)
    secret = [name(column).text for column in definition.columns if redactor.hides(column)]

    def is_shown(key: str, source: str) -> bool:
        return not redactor.hides(key) and not any(column in source for column in secret)

    levels = [key for key, level in definition.levels.items() if is_shown(key, level.source)]
    # Sums of sensitive columns are hidden too: in a cell of one row, the sum is that row's value.
    measures = [
        key
        for key, m in definition.measures.items()
        if (is_shown(key, m.direct) and not any(map(redactor.hides, m.columns))) or _COUNT.fullmatch(m.direct)
    ]
    chains = [
        {"dimension": dimension, "levels": shown}
        for dimension, own in definition.hierarchies.items()
        for chain in own
        if (shown := [level for level in reversed(chain) if level in levels])
    ]
    wanted = (
        _groupings([chain["levels"] for chain in chains]) if measures and not redactor.withholds_all else ()
    )
    return {
        "table": definition.table,
        "chains": chains,
        "measures": measures,
        "hidden": [
            key for key in (*definition.levels, *definition.measures) if key not in (*levels, *measures)
        ],
        "cuboids": [[c.table, c.levels, c.rows] for c in definition.cuboids[:_LISTED_CUBOIDS]],
        "answers": list(_answers(release, cube, islice(wanted, MOST_ANSWERS), measures, budget)),
    }


def _groupings(chains: Sequence[Any]) -> Iterator[list[str]]:
    """Each hierarchy from its top down to some level: first alone, then in pairs, and so on."""
    seen: set[frozenset[str]] = set()
    for count in range(len(chains) + 1):
        for chosen in combinations(chains, count):
            for tops in product(*([chain[: n + 1] for n in range(len(chain))] for chain in chosen)):
                levels = list(dict.fromkeys(level for top in tops for level in top))
                if frozenset(levels) not in seen:
                    seen.add(frozenset(levels))
                    yield levels


def _answers(
    release: Release, cube: str, groupings: Iterator[list[str]], measures: list[str], budget: Budget
) -> Iterator[dict[str, Any]]:
    too_fine: list[set[str]] = []
    for levels in groupings:
        if any(coarser <= set(levels) for coarser in too_fine):
            continue
        try:
            routed = route(cube, definition_in(release, cube), release.engine, levels, None, measures)
        except VariableError:
            continue
        if routed.rows > _MOST_ROWS_READ:
            continue
        cells = routed.answer.fetch("SELECT * FROM {rows} LIMIT {most}", most=MOST_CELLS + 1)
        if len(cells) <= MOST_CELLS:
            rows = [
                [*map(_member, cell[: len(levels)]), *map(_figure, cell[len(levels) :])] for cell in cells
            ]
            if budget.takes(rows):
                yield {"levels": levels, "cuboid": routed.cuboid, "rows": rows}
                continue
        too_fine.append(set(levels))


def _member(value: object) -> str | None:
    """Never truncated, because the page identifies a member by this text."""
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(plain(value))


def _figure(value: object) -> Any:
    return shortened(plain(float(value) if isinstance(value, Decimal) else value))
