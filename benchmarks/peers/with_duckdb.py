"""The job as bare DuckDB SQL, in one go: dbt's models without their tests. Run it in the data's folder."""

from pathlib import Path

import duckdb
from jinja2 import Template

MODELS = Path(__file__).parent / "dbt" / "models"
KINDS = {"integrated": "TEMP TABLE", "cleaned": "TEMP TABLE", "sales": "TABLE", "sales_cube": "TABLE"}

with duckdb.connect("duckdb.duckdb") as connection:
    for model, kind in KINDS.items():
        query = Template((MODELS / f"{model}.sql").read_text()).render(ref=str)
        connection.execute(f"CREATE {kind} {model} AS {query}")
