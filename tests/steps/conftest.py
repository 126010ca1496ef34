from contextlib import ExitStack
from functools import cache

import pytest
from support import new_engine


@pytest.fixture(scope="module")
def engine_with():
    with ExitStack() as stack:
        yield cache(lambda threads: stack.enter_context(new_engine(threads)))


@pytest.fixture(scope="module")
def engine(engine_with):
    return engine_with(1)
