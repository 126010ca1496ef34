import pytest
from projects import OneTable

from prepline.spec.document import SpecError

RATE = {"aggregate": {"by": ["shop"], "measures": {"rate": "avg(Returned)"}}}


def joining(folder, *steps, origin="s"):
    project = OneTable(
        folder,
        target="returned",
        split={"test": 0.5},
        integrate=[{"join": {"with": "shops", "using": "shop"}}],
    )
    project.spec["sources"]["last_year"] = "in/*.csv"
    project.spec["tables"]["shops"] = {"from": [origin], "integrate": list(steps)}
    project.write("in/a.csv", "id,shop,returned", *(f"{n},{n % 2},{n // 4}" for n in range(8)))
    return project


@pytest.mark.parametrize(
    "steps",
    [[RATE], [{"derive": {"rate": "avg(returned) OVER (PARTITION BY shop)"}}, {"dedupe": {"by": "shop"}}]],
)
def test_statistics_of_the_labels_may_not_be_joined_back(tmp_path, steps):
    with pytest.raises(SpecError, match=r"(?i)'shops' holds `avg\(returned\).*would leak"):
        joining(tmp_path, *steps).pipeline()


def test_those_of_other_rows_or_columns_may(tmp_path):
    counted = {"aggregate": {"by": ["shop"], "measures": {"rate": "count(id) / 8"}}}
    for steps, origin, rate in [
        ([RATE], "last_year", 0.5),
        ([{"filter": {"where": "id < 2"}}, RATE], "s", 0),
        ([counted], "s", 0.5),
    ]:
        project = joining(tmp_path, *steps, origin=origin)
        project.run()
        assert project.rows("DISTINCT rate") == [(rate,)]
