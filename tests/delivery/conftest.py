import pytest
from projects import OneTable


@pytest.fixture
def project(tmp_path):
    """`t` and `dim_u`, each from a file of its own."""
    project = OneTable(tmp_path, "t.csv")
    project.spec["sources"]["u"] = "u.csv"
    project.spec["tables"]["dim_u"] = {"from": "u"}
    project.write("t.csv", "id,v,year", "1,a,2023", "2,b,2024")
    project.write("u.csv", "id,email", "1,x@example.org")
    return project


@pytest.fixture(autouse=True)
def _without_waiting(quick_retries):
    pass
