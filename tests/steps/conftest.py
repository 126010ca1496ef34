from contextlib import ExitStack
from functools import cache

import pytest

from prepline.engines.duck import DuckEngine

# Each takes a number of threads. An engine that is listed here is held to the whole contract.
ENGINES = {"duckdb": lambda threads: DuckEngine(threads=threads)}


@pytest.fixture(scope="module", params=ENGINES)
def engine_with(request):
    with ExitStack() as stack:
        yield cache(lambda threads: stack.enter_context(ENGINES[request.param](threads)))


@pytest.fixture(scope="module")
def engine(engine_with):
    return engine_with(1)
