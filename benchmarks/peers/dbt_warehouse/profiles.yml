job:
  target: local
  outputs:
    local: {type: duckdb, path: dbt.duckdb, threads: 2}
