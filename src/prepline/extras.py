"""Optional libraries, each of which comes with one of the package's extras."""

from importlib.util import find_spec

from prepline.errors import UsageError

_EXTRAS = {"aiohttp": "http", "s3fs": "s3", "deltalake": "delta", "pymysql": "mysql", "psycopg": "postgresql"}


def require(library: str) -> None:
    if find_spec(library) is None:
        raise UsageError(
            f"{library} is not installed. Install it with: pip install 'prepline[{_EXTRAS[library]}]'"
        )
