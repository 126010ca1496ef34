import os
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from prepline.engines.duck import DuckEngine

pytest_plugins = ["postgres", "mariadb", "web"]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    RUNTIME__DLTHUB_TELEMETRY="false",
    DO_NOT_TRACK="1",
    GX_ANALYTICS_ENABLED="false",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
)

# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def no_wait_for_writers():
    """Tests read their files as soon as they have written them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prepline.sources.files.QUIET_SECONDS", 0)
        yield


@pytest.fixture(scope="session")
def migrated_prefect_home(tmp_path_factory):
    """A PREFECT_HOME to copy. Prefect's migrations take seconds, which each server would spend again."""
    home = tmp_path_factory.mktemp("prefect")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= {"PREFECT_HOME": str(home), "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    command = [sys.executable, "-m", "prefect", "server", "database", "upgrade", "--yes"]
    subprocess.run(command, env=environment, check=True)
    return home


@pytest.fixture
def engine():
    with DuckEngine() as engine:
        yield engine
