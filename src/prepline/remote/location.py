"""An fsspec address with its file system, whose errors name a cause and a remedy, and no secret."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

from prepline import extras
from prepline.errors import DataError, PreplineError, UsageError
from prepline.remote.credentials import displayed, is_http, scrubbed, secrets_in
from prepline.remote.failures import causes, http_status, is_transient, transient_error

_LIBRARIES = {"s3": "s3fs", "s3a": "s3fs", "http": "aiohttp", "https": "aiohttp"}
_CONNECT_SECONDS, _SILENT_SECONDS = 30, 300
_LONGEST_CAUSE = 500
_THREADS = 8
T = TypeVar("T")
R = TypeVar("R")


def scheme_of(url: str) -> str:
    """Without the driver that SQLAlchemy's addresses add, as in `postgresql+psycopg`."""
    return url.partition("://")[0].partition("+")[0].lower()


def is_file_system(url: str) -> bool:
    """Whether fsspec knows its scheme. The library for it need not be installed."""
    from fsspec import available_protocols, registry

    return scheme_of(url) in (*available_protocols(), *registry)


def check_address(address: str) -> None:
    """For a validator."""
    if "::" in address.partition("://")[0]:
        raise ValueError(
            "`path` is one address, not a chain of them. For files in a zip archive, use `member`"
        )
    if "://" in address and not is_file_system(address):
        raise ValueError(
            "`path` is a local path, or an address such as `s3://…` or `https://…`. A database goes under `url`"
        )


def _with_lower_scheme(address: str) -> str:
    scheme, separator, rest = address.partition("://")
    return f"{scheme.lower()}://{rest}" if separator else address


class Location:
    def __init__(self, address: str, storage_options: Mapping[str, Any] | None = None) -> None:
        self.address = _with_lower_scheme(address)
        self.displayed = _with_lower_scheme(displayed(address))
        self._options = dict(storage_options or {})
        self._secrets = secrets_in(address, self._options)

    @property
    def fs(self) -> Any:
        return self._opened[0]

    @property
    def path(self) -> str:
        """As the file system spells it."""
        return self._opened[1]

    def require_library(self) -> None:
        if "://" in self.address and (library := _LIBRARIES.get(scheme_of(self.address))):
            extras.require(library)

    def for_each(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Several at a time, unless the file system has one connection, as FTP does."""
        with self.reporting_errors():
            threads = _THREADS if self.fs.async_impl else 1
        pool = ThreadPoolExecutor(threads)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)

    @contextmanager
    def reporting_errors(self, place: str | None = None) -> Iterator[None]:
        try:
            yield
        except PreplineError:
            raise
        except Exception as error:  # noqa: BLE001 - each file system has errors of its own
            raise self._translated(error, place or self.displayed) from None

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        self.require_library()
        # A process may run many loads, and each must see the files as they are.
        options = {**self._options, "skip_instance_cache": True, "use_listings_cache": False}
        if is_http(self.address):
            return fsspec.filesystem("http", **self._for_http(options)), self.address
        return fsspec.core.url_to_fs(self.address, **options)

    def _for_http(self, options: dict[str, Any]) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        # By default aiohttp ends any download after five minutes, and ignores HTTPS_PROXY.
        timeout = ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS)
        client = {"timeout": timeout, "trust_env": True, **options.get("client_kwargs", {})}
        # It would also respell the escapes in a URL, which breaks a signature.
        is_encoded = "%" in self.address and self.address.isascii() and " " not in self.address
        return {"encoded": is_encoded, **options, "client_kwargs": client}

    def _translated(self, error: Exception, place: str) -> PreplineError:
        status, names = http_status(error), {type(cause).__name__ for cause in causes(error)}
        # fsspec reports any failure of HTTP as a missing file, and keeps the real one as its cause.
        inner = error.__cause__ if is_http(self.address) and error.__cause__ else error
        details = scrubbed(f"{type(inner).__name__}: {inner}", self._secrets)
        cause = details[:_LONGEST_CAUSE].rstrip(".: ")
        if status:
            cause = f"status {status}" if is_http(self.address) else f"status {status}, {cause}"
        if isinstance(error, ImportError):
            return UsageError(f"{place} needs another library. {error}")
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return DataError(f"{place}: the disk is full ({cause}). Free some disk space.")
        if is_transient(error):
            return transient_error(error, f"{place} is not available ({cause}).")
        if status in (401, 403) or names & {
            "PermissionError",
            "NoCredentialsError",
            "PartialCredentialsError",
        }:
            return DataError(
                f"{place}: access is refused ({cause}). Check the credentials in the address, in "
                "`storage_options` or in the environment, and that they have not expired."
            )
        if status == 404 or isinstance(inner, FileNotFoundError):
            return DataError(f"{place} is not there{f' ({cause})' if status else ''}. Check the address.")
        return DataError(f"{place} cannot be used ({cause}). Check the address and `storage_options`.")
