import pytest
from spark_support import spark_engine


@pytest.fixture(scope="module")
def spark():
    with spark_engine() as engine:
        yield engine
