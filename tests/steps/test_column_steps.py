from support import Fitted

from prepline.sql import sql
from prepline.stats.asks import aggregate
from prepline.steps import Change, ColumnStep


def test_all_that_a_column_step_says_of_a_column_takes_effect(engine):
    counted = {}

    class KeepPositive(ColumnStep):
        def rewrite(self, column, learned, scope):
            def count():
                [counted[column.name]] = yield from aggregate(sql("count({x})", x=column.sql))

            gone = sql("{x} <= 0", x=column.sql)
            return Change(renames={column.name: f"positive_{column.name}"}, remove=gone, inspect=count())

    fitted = Fitted(KeepPositive(columns=["a", "b"]), {"a": [1, -1, 2, 3], "b": [4, 5, -6, None]}, engine)
    assert fitted.rows == {"positive_a": [1, 3], "positive_b": [4, None]}
    assert counted == {"a": 4, "b": 3}
