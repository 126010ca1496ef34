"""Long text: TF-IDF over character trigrams, and the model numbers and other codes inside it."""

from functools import cached_property

from prepline.engines import Relation
from prepline.linkage.comparisons import Field
from prepline.linkage.records import Records
from prepline.sql import NULL, Sql, aliased, case, expr, joined, name, sql

# Weights are whole numbers, so that their sums are the same in any order.
_UNIT = 30_000
_GRAM_BITS = 28
# Four characters with a digit among them, or three if the first is a letter.
_CODE = r"^([a-z]\d.|[a-z].\d|\d...|.\d..|..\d.|...+\d)"
_RARE = 3

_HAS_CODE_IN = "len(list_filter({this}.rare, lambda code: contains({that}.packed, code))) > 0"
_LACKS_CODE = "len(list_filter({this}.codes, lambda code: NOT contains({that}.packed, code))) > 0"
# A word is there if it is split or joined differently, or, unless it is a number, mistyped or cut short.
_LACKS_WORD = """len(list_filter(string_split({this}.x, ' '), lambda word: CASE
    WHEN contains(' ' || {that}.x || ' ', ' ' || word || ' ') THEN FALSE
    WHEN length(word) > 3 AND contains({that}.packed, word) THEN FALSE
    WHEN length(word) < 3 OR regexp_matches(word, '[0-9]') THEN TRUE
    ELSE len(list_filter(string_split({that}.x, ' '), lambda other:
        levenshtein(word, other) <= 1 OR jaro_winkler_similarity(word, other) >= 0.88)) = 0
END)) > 0"""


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
        """The pairs with the measures that the comparisons of text read, each as `<measure>_<slot>`."""
        products = pairs.query(
            """SELECT p.l, p.r, sum(p.weight * b.weight) AS product FROM (
                SELECT l, r, (r << {bits}) + gram AS place, a.weight FROM {rows} JOIN {grams} AS a ON id = l
            ) AS p JOIN {grams} AS b ON (b.id << {bits}) + b.gram = p.place GROUP BY p.l, p.r""",
            grams=self._grams.sql,
            bits=_GRAM_BITS,
        ).store()
        cosine = expr("coalesce(product, 0) / {square}", square=float(_UNIT**2))
        measures = {
            "cosine": cosine,
            "frequent": sql("a.copies > {rare}", rare=_RARE),
            "shares_code": sql("list_has_any(a.rare, b.rare)"),
            "within_code": _either_way(_HAS_CODE_IN, "OR"),
            "other_code": case([(sql("len(a.codes) * len(b.codes) > 0"), _either_way(_LACKS_CODE, "AND"))]),
            "replaced": case([(sql("{x} >= 0.4", x=cosine), _either_way(_LACKS_WORD, "AND"))], True)
            if self.field.has_variants
            else NULL,
        }
        return pairs.query(
            """SELECT p.*, {measures} FROM {rows} AS p LEFT JOIN {products} AS d ON d.l = p.l AND d.r = p.r
            LEFT JOIN {facts} AS a ON a.id = p.l LEFT JOIN {facts} AS b ON b.id = p.r""",
            measures=aliased({f"{measure}_{self.field.slot}": x for measure, x in measures.items()}),
            products=products.sql,
            facts=self._facts.sql,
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
            WHERE regexp_matches(code, {shape})""",
            shape=_CODE,
        )
        return self.texts.query(
            """SELECT id, x, replace(x, ' ', '') AS packed, count(*) OVER (PARTITION BY x) AS copies,
                coalesce(codes, []) AS codes, coalesce(rare, []) AS rare
            FROM {rows} LEFT JOIN (
                SELECT id, list(code) AS codes, list(code) FILTER (holders <= {rare}) AS rare
                FROM {codes} GROUP BY id
            ) USING (id)""",
            codes=codes.sql,
            rare=_RARE,
        ).store()


def _either_way(template: str, operator: str) -> Sql:
    both = [expr(template, this=name(this), that=name(that)) for this, that in ("ab", "ba")]
    return expr("{both}", both=joined(f" {operator} ", both))
