"""Long text: TF-IDF over character trigrams, and the model numbers and other codes inside it."""

from functools import cached_property

from prepline.engines import Relation
from prepline.linkage.fields import Field
from prepline.linkage.records import Records
from prepline.sql import Sql, name, sql

# Weights are whole numbers, so that their sums are the same in any order.
_UNIT = 30_000
_GRAM_BITS = 28
_SHORTEST_CODE = 4
_RARE = 3


class TextIndex:
    def __init__(self, records: Records, field: Field) -> None:
        self.records, self.field = records, field
        present = records.rows.where(sql("{x} IS NOT NULL", x=field.sql))
        self.texts = present.project({"id": name("id"), "source": name("source"), "x": field.sql})

    def tokens(self) -> Relation:
        """`id`, `source`, `token`: each word, its beginning, and each two neighbouring words."""
        return self.texts.query(
            """SELECT DISTINCT id, source, unnest([word, left(word, 5), right(word, 5), word || following]) AS token
            FROM (
                SELECT id, source, unnest(words) AS word, unnest(words[2:]) AS following
                FROM (SELECT id, source, string_split(x, ' ')[:40] AS words FROM {rows})
            )"""
        ).where(sql("token IS NOT NULL"))

    def measured(self, pairs: Relation) -> Relation:
        """The pairs with `cosine_<slot>`, `codes_<slot>` and `frequent_<slot>`."""
        products = pairs.query(
            """SELECT p.l, p.r, sum(p.weight * b.weight) AS product FROM (
                SELECT l, r, (r << {bits}) + gram AS place, weight FROM {rows} JOIN {grams} ON id = l
            ) AS p JOIN {grams} AS b ON (b.id << {bits}) + b.gram = p.place GROUP BY p.l, p.r""",
            grams=self._grams.sql,
            bits=_GRAM_BITS,
        ).store()
        return pairs.query(
            """SELECT p.*, coalesce(product, 0) / {square} AS {cosine}, a.copies > {rare} AS {frequent},
                CASE WHEN list_has_any(a.rare, b.rare) THEN 3
                    WHEN {a_in_b} OR {b_in_a} THEN 2
                    WHEN len(a.rare) > 0 AND len(b.rare) > 0 THEN 0
                    WHEN list_has_any(a.codes, b.codes) THEN 1
                    WHEN len(a.codes) > 0 AND len(b.codes) > 0 THEN 0 END AS {codes}
            FROM {rows} AS p LEFT JOIN {products} AS d ON d.l = p.l AND d.r = p.r
            LEFT JOIN {facts} AS a ON a.id = p.l LEFT JOIN {facts} AS b ON b.id = p.r""",
            products=products.sql,
            facts=self._facts.sql,
            square=float(_UNIT**2),
            rare=_RARE,
            a_in_b=_has_code_in("a", "b"),
            b_in_a=_has_code_in("b", "a"),
            **{measure: name(f"{measure}_{self.field.slot}") for measure in ("cosine", "codes", "frequent")},
        ).store()

    @cached_property
    def _grams(self) -> Relation:
        """`id`, `gram`, `weight`: a vector of length `_UNIT` for each text."""
        grams = self.texts.query(
            """SELECT id, unnest(list_distinct(
                list_transform(range(1, length(x) + 1), lambda i: substr(' ' || x || ' ', i, 3))
            )) AS gram FROM {rows}"""
        )
        rarity = grams.query(
            """SELECT gram, row_number() OVER (ORDER BY gram) AS number,
                CAST(round(100 * (1 + ln(({texts} + 1) / (count(*) + 1)))) AS BIGINT) AS idf
            FROM {rows} GROUP BY gram""",
            texts=self.texts.count(),
        ).store()
        weighted = grams.query(
            "SELECT id, CAST(number AS INTEGER) AS gram, idf FROM {rows} JOIN {rarity} USING (gram)",
            rarity=rarity.sql,
        ).store()
        return weighted.query(
            """SELECT id, gram, CAST(round({unit} * idf / norm) AS INTEGER) AS weight FROM {rows}
            JOIN (SELECT id, sqrt(sum(idf * idf)) AS norm FROM {rows} GROUP BY id) USING (id)""",
            unit=_UNIT,
        ).store()

    @cached_property
    def _facts(self) -> Relation:
        """For each text: its words that hold a digit, the rare ones among them, and how often it occurs."""
        codes = self.texts.query(
            """SELECT id, code, count(*) OVER (PARTITION BY code) AS holders
            FROM (SELECT DISTINCT id, unnest(string_split(x, ' ')) AS code FROM {rows})
            WHERE length(code) >= {shortest} AND regexp_matches(code, '[0-9]')""",
            shortest=_SHORTEST_CODE,
        )
        return self.texts.query(
            """SELECT id, replace(x, ' ', '') AS packed, count(*) OVER (PARTITION BY x) AS copies,
                coalesce(codes, []) AS codes, coalesce(rare, []) AS rare
            FROM {rows} LEFT JOIN (
                SELECT id, list(code) AS codes, list(code) FILTER (holders <= {rare}) AS rare
                FROM {codes} GROUP BY id
            ) USING (id)""",
            codes=codes.sql,
            rare=_RARE,
        ).store()


def _has_code_in(holder: str, other: str) -> Sql:
    template = "len(list_filter({codes}, lambda code: contains({text}, code))) > 0"
    return sql(template, codes=name(holder, "rare"), text=name(other, "packed"))
