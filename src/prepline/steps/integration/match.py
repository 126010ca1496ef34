"""Entity resolution."""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at
from prepline.model import SomeNames
from prepline.names import ENTITY, FOLD, ORDER, SPLIT
from prepline.privacy import is_sensitive
from prepline.sql import cast, name, names
from prepline.steps import effects
from prepline.steps.base import Learned, Outcome, TableStep
from prepline.steps.scope import Scope

if TYPE_CHECKING:
    from prepline.linkage.model import LinkModel
    from prepline.linkage.resolve import Request

REVIEW = "pairs"
REGISTER = "entities"
MOST_COLUMNS = 40
_PAIRS_IN_REPORT = 20
_GROWTH_TO_REFIT = 10


def _as_rules(value: object) -> object:
    """One rule may be given as a name or a list of names."""
    is_one = isinstance(value, str) or (isinstance(value, list) and all(isinstance(x, str) for x in value))
    return [value] if is_one else value


Rules = Annotated[
    list[SomeNames], BeforeValidator(_as_rules, json_schema_input_type=list[SomeNames] | list[str] | str)
]


class Match(TableStep):
    """Find the rows that stand for the same thing, and give them one `_entity`.

    ```yaml
    step: {match: {columns: [name, phone]}}
    key: [id]
    rows: {id: [1, 2, 3, 4], name: [Ana Ruiz, Tom Berg, "RUÍZ, Ana", Li Wei], phone: [555-0142, null, "5550142", null]}
    gives: {_entity: [1, 2, 1, 3]}
    ```
    """

    columns: SomeNames
    """What rows are compared on. How each column is compared, and its weight, are learned."""
    block_by: Rules | None = None
    """Compare only rows that agree in all these columns, or in all those of any one of several lists."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    """The probability from which two rows are linked."""
    link_only: bool = False
    """No source has duplicates within itself, so an entity takes at most one row from each."""
    verdicts: str | None = None
    """A file of pairs that a person has marked `same` or `different`, in the form of `<table>_pairs`."""

    learns_before_split = True
    needs_python = True
    once_per_table = True
    learns: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Writes(ENTITY)]

    def files(self) -> list[str]:
        return [self.verdicts] if self.verdicts else []

    def publishes(self) -> list[str]:
        return [REVIEW]

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        from prepline.linkage import clusters, review
        from prepline.linkage.model import LinkModel, weight_of
        from prepline.linkage.records import members_of
        from prepline.linkage.resolve import resolve

        model = learned and LinkModel.from_plain(learned)
        request = self._request(scope, model)
        rows = rows.drop([ENTITY])
        rows = rows.store() if rows.costly else rows
        key = [column for column in scope.key if column in rows.types]
        members = members_of(rows, request.read, key if len(key) == len(scope.key) else [])
        self._check_rows(members, model, scope)
        verdicts = None
        if self.verdicts and not scope.new_data:
            marked = scope.outside.file(self.verdicts)
            with at(self.verdicts):
                verdicts = review.read_verdicts(marked, members, key, scope.warn)

        found = resolve(members, request, model, verdicts)
        register = scope.outside.state(REGISTER)
        entities = clusters.assign_ids(found.groups, register)
        doubtful = review.borderline_pairs(found.scored, entities, weight_of(self.threshold))
        pairs = review.review_table(doubtful, verdicts, entities, members, request.columns)
        return Outcome(
            rows.query(
                "SELECT r.*, {entity} AS _entity FROM {rows} AS r JOIN {entities} AS e USING ({order})",
                entity=cast(name("e", "entity"), "BIGINT"),
                entities=entities.sql,
                order=name(ORDER),
            ),
            learned=found.model.plain() if found.model.records > 1 else None,
            beside={REVIEW: pairs},
            state={REGISTER: clusters.updated_register(entities, register)},
            details={
                **_sizes(entities),
                "threshold": self.threshold,
                "blocking": found.blocking,
                "pairs_compared": found.compared,
                "comparisons": _comparisons(found.model),
                "verdicts": verdicts.count() if verdicts else 0,
                "borderline_pairs": doubtful.count(),
                "borderline": self._borderline(pairs, request, key),
            },
        )

    def _request(self, scope: Scope, model: "LinkModel | None") -> "Request":
        from prepline.linkage.resolve import Request

        # A glob may select more columns today than when the model was learned.
        columns = (
            [scope.column(field.column) for field in model.fields] if model else scope.pick(self.columns)
        )
        rules = [scope.pick(rule) for rule in self.block_by or []]
        if not columns or not all(rules):
            raise DataError("there is no column to match or block on. Name the columns.")
        if len(columns) > MOST_COLUMNS:
            raise UsageError(
                f"{len(columns)} columns are too many to match on; the limit is {MOST_COLUMNS}. "
                "Name the few that identify."
            )
        if scope.target in [column.name for column in columns]:
            scope.warn(f"matching on the target {scope.target!r} lets it leak into the entities.")
        return Request(columns, rules, self.threshold, self.link_only, scope.seed, scope.warn)

    def _check_rows(self, members: Relation, model: "LinkModel | None", scope: Scope) -> None:
        count = members.count()
        if count < 2 and not scope.new_data:
            scope.warn("there are fewer than two rows, so there is nothing to match.")
        elif self.link_only and not scope.new_data and len(members.few(["origin"])) < 2:
            scope.warn("all rows come from one source, and `link_only` matches only across sources.")
        if (SPLIT in scope.types or FOLD in scope.types) and not scope.new_data:
            scope.warn(
                "the rows are already split, so one entity may be in both training and test rows and leak. Match in "
                "`integrate`, before the split."
            )
        if model and count > _GROWTH_TO_REFIT * model.records:
            scope.warn(
                f"the model was learned from {model.records:,} rows, and there are now {count:,}. Use --refit."
            )

    def _borderline(self, pairs: Relation, request: "Request", key: list[str]) -> list[dict[str, Any]]:
        from prepline.linkage.review import LEFT, OWN_COLUMNS, RIGHT, VERDICT

        # Without a key, a row's name is a digest of its values, from which a short one could be guessed.
        hidden = [LEFT, RIGHT] if is_sensitive(*(key or [column.name for column in request.read])) else []
        values = pairs.columns[len(OWN_COLUMNS) :]
        hidden += [
            shown for index, shown in enumerate(values) if is_sensitive(request.columns[index // 2].name)
        ]
        shown = [column for column in pairs.columns if column not in (*hidden, VERDICT)]
        found = pairs.fetch(
            """SELECT {shown} FROM {rows} WHERE verdict IS NULL
            ORDER BY abs(probability - {threshold}), left_row, right_row LIMIT {most}""",
            shown=names(shown),
            threshold=self.threshold,
            most=_PAIRS_IN_REPORT,
        )
        return [
            {column: x[:200] if isinstance(x, str) else x for column, x in zip(shown, row, strict=True)}
            for row in found
        ]


def _sizes(entities: Relation) -> dict[str, Any]:
    sizes = entities.fetch(
        """SELECT size, count(*) FROM (SELECT count(*) AS size FROM {rows} GROUP BY entity)
        GROUP BY size ORDER BY size"""
    )
    return {
        "entities": sum(count for _, count in sizes),
        "entity_sizes": [{"rows": size, "entities": count} for size, count in sizes],
    }


def _comparisons(model: "LinkModel") -> list[dict[str, Any]]:
    """The match weight of each comparison level, in bits."""
    return [
        {
            "column": comparison.field.column,
            "compared_as": comparison.field.form if comparison.aspect == "value" else comparison.aspect,
            "level": level.label,
            "weight": round(math.log2(m / u), 1),
        }
        for comparison in model.comparisons
        for level, m, u in zip(
            comparison.levels, model.m[comparison.name], model.u[comparison.name], strict=True
        )
    ]
