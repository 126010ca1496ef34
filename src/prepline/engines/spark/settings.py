"""The properties that Spark is started with."""

# The translation rests on these, so `config` may not change them.
FIXED = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.caseSensitive": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
}
TUNING = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "50000",
    # Its cost grows faster than the width of a query, and generated SQL gains little from it.
    "spark.sql.constraintPropagation.enabled": "false",
}
DEFAULTS = {
    "spark.app.name": "prepline",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "2g",
    "spark.driver.defaultJavaOptions": "-Xss16m",
    "spark.executor.defaultJavaOptions": "-Xss16m",
    "spark.log.level": "ERROR",
    # Spark keeps the plans of past queries for its pages, even without them.
    "spark.sql.ui.retainedExecutions": "10",
}
LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}


def is_local(master: str) -> bool:
    return master.startswith("local")
