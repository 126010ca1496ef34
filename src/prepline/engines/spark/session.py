"""The Spark process: starting it, reporting its errors, and ending it so that nothing is left running."""

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

from prepline.errors import PreplineError, QueryError
from prepline.privacy import HIDDEN, sensitive_columns

if TYPE_CHECKING:
    from pyspark import SparkConf
    from pyspark.sql import SparkSession

# The translation depends on these properties, so `config` may not change them.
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
# These give way to `config`, to spark-defaults.conf, and to a Spark that already runs.
TUNING = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "50000",
    # Its cost grows faster than the width of a query, and generated SQL gains little from it.
    "spark.sql.constraintPropagation.enabled": "false",
    # With it, an executor that compiles a query asks the driver for each class name that it tries.
    "spark.sql.artifact.isolation.enabled": "false",
    # Spark describes the plan again after each stage, even with its web UI off.
    "spark.sql.ui.explainMode": "simple",
    # Each sort and each aggregation starts by clearing a page, which is otherwise up to 64 MB.
    "spark.buffer.pageSize": "2m",
    # Every executor is equally near to the shared folder.
    "spark.locality.wait": "0",
}
# The stack is for deeply nested queries. With less room for classes, or with regions that are too small for
# Spark's pages and Parquet's buffers, Java collects the whole heap again and again.
_JAVA = "-Xss16m -XX:MetaspaceSize=256m -XX:G1HeapRegionSize=16m"
# Planning runs much code a few times each, so Java's optimizing compiler costs more than it saves.
_JAVA_FOR_PLANNING = f"{_JAVA} -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
# At 100 times Java's thresholds, that compiler still gets the code that runs for each row, and little else.
_JAVA_FOR_ROWS = (
    f"{_JAVA} -XX:Tier4InvocationThreshold=500000 -XX:Tier4MinInvocationThreshold=60000"
    " -XX:Tier4CompileThreshold=1500000 -XX:Tier4BackEdgeThreshold=4000000"
)
DEFAULTS = {
    "spark.app.name": "prepline",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "2g",
    "spark.driver.defaultJavaOptions": _JAVA_FOR_PLANNING,
    "spark.executor.defaultJavaOptions": _JAVA_FOR_ROWS,
    "spark.log.level": "ERROR",
    # Spark keeps the plans of past queries for its web UI, even when that is off.
    "spark.sql.ui.retainedExecutions": "10",
}
LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
# Only these are needed on Java's command line, which every user of the machine can read.
_AT_LAUNCH = (
    "spark.master",
    "spark.jars",
    "spark.driver.memory",
    "spark.driver.extra",
    "spark.driver.default",
)
_SECONDS_TO_END = 20
_SHORTEST_SECRET = 6


def is_local(master: str) -> bool:
    return master.startswith("local")


def _driver_executes(master: str) -> bool:
    return master.partition("[")[0] == "local"


def check_installed() -> None:
    if find_spec("pyspark") is None:
        raise PreplineError("the Spark engine is not installed. Install it: pip install 'prepline[spark]'")
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=str(Path(home, "bin")) if home else None):
        raise PreplineError(
            f"Spark needs Java 17 or later, and there is none {'in JAVA_HOME' if home else 'on the PATH'}. "
            "Install it: apt-get install openjdk-17-jre-headless, or brew install openjdk@17"
        )


@contextmanager
def spark_session(master: str, config: Mapping[str, str], folder: Path) -> Iterator["SparkSession"]:
    """If the process already runs Spark, this is a new session of it, and Spark is left running."""
    from py4j.protocol import Py4JError
    from pyspark import SparkConf, SparkContext
    from pyspark.logger import PySparkLogger
    from pyspark.sql import SparkSession

    # It would print each error with values from the rows, before prepline can redact them.
    PySparkLogger.getLogger("SQLQueryContextLogger").setLevel(logging.CRITICAL)
    # prepline gives Spark no pandas frame.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    if running := SparkContext._active_spark_context:
        session = SparkSession(running).newSession()
        for key, value in {**_tuning(running.getConf()), **config, **FIXED}.items():
            if session.conf.isModifiable(key):
                session.conf.set(key, value)
        yield session
        return
    own = {"spark.local.dir": str(folder / "local"), **LOOPBACK} if is_local(master) else {}
    own |= {"spark.master": master, "spark.sql.warehouse.dir": str(folder / "tables")}
    if _driver_executes(master):
        own["spark.driver.defaultJavaOptions"] = _JAVA_FOR_ROWS
    settings = {**DEFAULTS, **own, **config, **FIXED}
    with _environment(master), _java(settings, folder):
        on_interrupt = signal.getsignal(signal.SIGINT)
        session = SparkSession.builder.config(map={**_tuning(SparkConf()), **settings}).getOrCreate()
        if signal.getsignal(signal.SIGINT) is not on_interrupt:
            # PySpark's handler would outlive its session.
            signal.signal(signal.SIGINT, on_interrupt)
        warming = Thread(target=_warm_up, args=[session], daemon=True)
        warming.start()
        try:
            if is_local(master) and not session.sparkContext.getConf().contains(
                "spark.sql.shuffle.partitions"
            ):
                session.conf.set("spark.sql.shuffle.partitions", 4 * session.sparkContext.defaultParallelism)
            yield session
        finally:
            # Java may have died, and the run's own outcome matters more.
            with suppress(Py4JError, ConnectionError):
                session.stop()
            warming.join(_SECONDS_TO_END)


def _warm_up(session: "SparkSession") -> None:
    """Java takes seconds to load what a first query needs. It can do so while the first source is read."""
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    # The run's own queries report whatever is wrong with Spark.
    with suppress(Py4JError, PySparkException, ConnectionError):
        session.sql("SELECT id FROM range(0, 2, 1, 1) JOIN range(0, 1, 1, 1) USING (id) GROUP BY id").count()


def _tuning(given: "SparkConf") -> dict[str, str]:
    return {key: value for key, value in TUNING.items() if not given.contains(key)}


@contextmanager
def _environment(master: str) -> Iterator[None]:
    """Spark reads these settings only from the environment."""
    from pyspark.find_spark_home import _find_spark_home

    wanted = {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_HOME": _find_spark_home(),
        "SPARK_SCALA_VERSION": "2.13",
    }
    if is_local(master):
        wanted |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1"}
    added = {key: value for key, value in wanted.items() if key not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for key in added:
            del os.environ[key]


@contextmanager
def _java(settings: Mapping[str, str], folder: Path) -> Iterator[None]:
    """Java ends when its standard input closes, so it also ends with a driver that is killed."""
    from pyspark import SparkConf, SparkContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.java_gateway import launch_gateway

    conf = SparkConf(loadDefaults=False).setAll([s for s in settings.items() if s[0].startswith(_AT_LAUNCH)])
    log = folder / "spark.log"
    with log.open("wb") as output:
        try:
            gateway = launch_gateway(conf, {"stdout": output, "stderr": output})
        except PySparkRuntimeError:
            said = [line for line in log.read_text(errors="replace").splitlines() if line[:1].strip()]
            raise PreplineError(
                f"Spark did not start: {' '.join(said[-3:])} Check `engine`, and that Java is 17 or later."
            ) from None
    SparkContext._ensure_initialized(gateway=gateway)
    try:
        yield
    finally:
        SparkContext._gateway = SparkContext._jvm = None
        gateway.shutdown()
        if java := gateway.proc:
            with suppress(subprocess.TimeoutExpired):
                java.communicate(timeout=_SECONDS_TO_END)
            java.kill()


@contextmanager
def translated(secrets: Iterable[str]) -> Iterator[None]:
    """Turns Spark's errors into short ones that quote none of the secrets."""
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    try:
        yield
    except (PySparkException, Py4JError, ConnectionError) as error:
        raise QueryError(_without(secrets, _cause(error))) from None
    except PreplineError as error:
        error.reword(lambda text: _without(secrets, text))
        raise


def _without(secrets: Iterable[str], message: str) -> str:
    for secret in secrets:
        message = message.replace(secret, HIDDEN) if len(secret) >= _SHORTEST_SECRET else message
    return message


def _cause(error: Exception) -> str:
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    if not isinstance(error, PySparkException | Py4JJavaError):
        return "Spark's driver has stopped. If it ran out of memory, raise `spark.driver.memory` in `config`."
    text = str(error)
    if "OutOfMemoryError" in text:
        return "Spark ran out of memory. Raise `spark.executor.memory` or `spark.driver.memory` in `config`."
    if missing := re.search(r"No module named '(\w+)", text):
        return f"Spark's executors lack {missing[1]}. On each, run: pip install 'prepline[spark]'"
    ours = re.findall(r"^prepline\.errors\.\w+: (.*)", text, re.MULTILINE)
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("An error occurred")]
    first = re.sub(r"^(: )?([\w.]+(Exception|Error): )*", "", lines[0] if lines else type(error).__name__)
    # Advice to relax ANSI mode cannot be followed here.
    cause = ours[-1] if ours else "Spark: " + re.split(r" (?:If necessary set|Use `try_|SQLSTATE)", first)[0]
    if sensitive_columns():
        kind = re.match(r"Spark: \[[\w.]+\]|[\w ]+", cause)
        return f"{kind[0] if kind else 'Spark'} failed. Its details may quote a `sensitive` value and are left out."
    return cause[:1000]
