"""Spark's faults in prepline's words."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from prepline.errors import PreplineError, QueryError
from prepline.privacy import HIDDEN, sensitive_columns

_SHORTEST_SECRET = 6


@contextmanager
def translated(secrets: Iterable[str]) -> Iterator[None]:
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    try:
        yield
    except (PySparkException, Py4JError, ConnectionError) as error:
        raise QueryError(_without(secrets, _cause(error))) from None
    except PreplineError as error:
        error.message = _without(secrets, error.message)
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
