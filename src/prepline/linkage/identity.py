"""Entity ids that last from run to run.

The register has a row for each member ever seen: `member`, `entity` and `present`. Members that left stay in
it, so that one who returns gets the old id. A row without a member holds the highest id ever given.
"""

from prepline.engines import Relation


def assign_ids(groups: Relation, register: Relation | None) -> Relation:
    """`groups`, which has `member` and `root`, with `entity`.

    An old id goes to the group that holds most of its members, and a group that wins several takes the oldest.
    """
    if register is None:
        won = groups.query("SELECT root, CAST(0 AS BIGINT) AS entity FROM {rows} WHERE FALSE")
    else:
        won = groups.query(
            """SELECT root, min(entity) AS entity FROM (
                SELECT root, entity, row_number() OVER (
                    PARTITION BY entity ORDER BY count(CASE WHEN present THEN 1 END) DESC, count(*) DESC, root
                ) AS claim
                FROM {rows} JOIN {register} USING (member) GROUP BY root, entity
            ) WHERE claim = 1 GROUP BY root""",
            register=register.sql,
        ).store()
    return groups.query(
        """SELECT g.*, e.entity FROM {rows} AS g JOIN (
            SELECT root, entity FROM {won}
            UNION ALL
            SELECT root, {highest} + row_number() OVER (ORDER BY root) FROM {rows}
            WHERE id = root AND root NOT IN (SELECT root FROM {won})
        ) AS e USING (root)""",
        won=won.sql,
        highest=_highest(register),
    ).store()


def updated_register(entities: Relation, register: Relation | None) -> Relation:
    current = entities.query(
        "SELECT member, entity, TRUE AS present FROM {rows} UNION ALL SELECT NULL, {highest}, FALSE",
        highest=max(_highest(entities), _highest(register)),
    )
    if register is None:
        return current
    return current.query(
        """SELECT * FROM {rows} UNION ALL SELECT member, entity, FALSE FROM {register} AS r
        WHERE member IS NOT NULL AND NOT EXISTS (SELECT 1 FROM {entities} AS e WHERE e.member = r.member)""",
        register=register.sql,
        entities=entities.sql,
    )


def _highest(rows: Relation | None) -> int:
    return rows.fetch("SELECT coalesce(max(entity), 0) FROM {rows}")[0][0] if rows else 0
