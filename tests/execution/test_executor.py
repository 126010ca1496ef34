"""The executor's results, and what a load makes of them. Plugins get the same treatment as built-in steps."""

import pytest
from projects import OneTable
from support import relation, values

from prepline import Pipeline
from prepline.errors import Blocked, PassingFault
from prepline.execution import Dataset, Executor, Mode
from prepline.sql import name, sql
from prepline.steps import Change, Derive, Outcome, RowStep, Scale, TableStep


class KeepGreatest(TableStep):
    """One row for each id."""

    @property
    def only_removes_rows(self):
        return True

    def stays_within(self, key):
        return list(key) == ["id"]

    def merges_by(self, rows, scope):
        return [name("id")]

    def run(self, rows, scope, learned):
        kept = rows.query(
            "SELECT * FROM {rows} QUALIFY row_number() OVER (PARTITION BY id ORDER BY v DESC) = 1"
        ).store()
        return Outcome(kept, merged=rows.count() - kept.count())


class RefuseNegatives(TableStep):
    blocking: bool = True

    @property
    def row_wise(self):
        return True

    def without_blocking(self):
        return RefuseNegatives(blocking=False)

    def run(self, rows, scope, learned):
        if self.blocking and rows.where(sql("v < 0")).count():
            raise Blocked("v is negative.")
        return Outcome(rows)


OUTAGES = []


class AskService(RowStep):
    def change(self, scope, learned):
        if OUTAGES:
            raise PassingFault(OUTAGES.pop())
        return Change()


def test_each_result_keeps_its_own_rows_and_has_its_counts_when_it_is_yielded():
    start = Dataset.of(relation({"v": [0, 5, 10]}))
    steps = [Derive(v="v * 2"), Scale(columns=["v"], method="minmax")]
    seen = [(r.report.counts["v"]["changed"], r.data) for r in Executor().run(start, steps)]
    assert [(changed, values(data.rows)["v"]) for changed, data in seen] == [
        (2, [0, 10, 20]),
        (2, [0, 0.5, 1]),
    ]
    assert values(start.rows)["v"] == [0, 5, 10]


@pytest.mark.parametrize(
    ("verb", "expected"), [("learn", [0, 1]), ("refresh", [1, 2]), ("apply", [1, 2]), ("invert", [100, 200])]
)
def test_the_mode_says_what_is_done_with_learned_values(engine, verb, expected):
    first = Executor().run_one(
        Dataset.of(relation({"v": [0, 10]}, engine)), Scale(columns=["v"], method="minmax")
    )
    again = Executor(Mode(verb)).run_one(Dataset.of(relation({"v": [10, 20]}, engine)), first.learned)
    assert values(again.data.rows)["v"] == expected


def test_a_plugin_that_stays_within_a_key_is_loaded_incrementally_and_explained(tmp_path):
    p = OneTable(tmp_path, load="append", key=["id"], integrate=[{"keep_greatest": {}}])
    p.write("in/a.csv", "id,v", "1,5", "1,7", "2,1")
    p.run()
    p.add("in/a.csv", "1,9", "3,4")
    table = p.run().tables["t"]
    assert (table.details["way"], table.read, table.merged, table.filtered) == ("difference", 5, 2, 0)
    assert p.rows("id, v") == [(1, 9), (2, 1), (3, 4)]
    traces = Pipeline.from_file(p.file).explain("t", "v=5").rows
    assert sorted((trace.read["v"], trace.fate) for trace in traces) == [
        (5, "merged"),
        (7, "merged"),
        (9, "kept"),
    ]


def test_a_plugin_does_not_block_on_an_old_version(tmp_path):
    p = OneTable(tmp_path, load="history", key=["id"])
    p.write("in/a.csv", "id,v", "1,-5")
    p.run()
    p.write("in/b.csv", "id,v", "1,5")
    p.table["clean"] = [{"refuse_negatives": {}}]
    assert p.run().status == "published"
    assert sorted(Pipeline.from_file(p.file).query("FROM t_history")["v"]) == [-5, 5]


def test_a_blocked_run_reports_the_steps_that_it_finished(tmp_path):
    p = OneTable(tmp_path, clean=[{"keep_greatest": {}}, {"refuse_negatives": {}}])
    p.write("in/a.csv", "id,v", "1,5", "1,7", "2,-1")
    report = Pipeline(root=str(tmp_path), **p.spec).run(direct=True, raise_on_failure=False)
    table = report.tables["t"]
    assert (report.status, table.read, table.merged, table.kept) == ("blocked", 3, 1, 2)
    assert [stage.name for stage in table.stages] == ["extract", "integrate", "clean"]
    assert [step.step for step in table.stages[-1].steps] == ["keep_greatest"]


def test_a_stage_that_is_tried_again_runs_each_step_once(tmp_path, monkeypatch):
    monkeypatch.setattr("prepline.runner.run.RETRY_DELAYS", (0,))
    steps = [{"keep_greatest": {}}, {"derive": {"v": "v * 2"}}, {"ask_service": {}}]
    p = OneTable(tmp_path, clean=steps)
    p.write("in/a.csv", "id,v", "1,5", "1,7")
    OUTAGES.append("the service is down.")
    table = p.run().tables["t"]
    assert not OUTAGES
    assert (p.rows("v"), table.merged) == ([(14,)], 1)
