"""Tells from any client library's error whether a retry may help, and how soon."""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Any

from prepline.errors import DataError, PassingFault, PreplineError

LONGEST_WAIT_SECONDS = 60
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
# By name, since the libraries are optional: Python's own, aiohttp, botocore, requests and httpx.
_TRANSIENT_CLASSES = frozenset(
    {"ConnectionError", "TimeoutError", "gaierror", "IncompleteRead"}
    | {"ClientConnectionError", "ClientPayloadError"}
    | {"HTTPClientError", "IncompleteReadError"}
    | {"Timeout", "ChunkedEncodingError", "RetryError"}
    | {"TimeoutException", "NetworkError", "RemoteProtocolError"}
)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then those that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def http_status(error: BaseException) -> int | None:
    for cause in causes(error):
        response = getattr(cause, "response", None)
        statuses = (
            getattr(response, "status_code", None),
            _metadata(cause).get("HTTPStatusCode"),
            getattr(cause, "status", None),
        )
        if status := next((s for s in statuses if isinstance(s, int) and 400 <= s < 600), None):
            return status
    return None


def is_transient(error: BaseException) -> bool:
    if status := http_status(error):
        return status in _TRANSIENT_STATUSES
    chain = list(causes(error))
    names = {kind.__name__ for cause in chain for kind in type(cause).__mro__}
    untrusted = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in chain)
    return not (untrusted or names.isdisjoint(_TRANSIENT_CLASSES))


def transient_error(error: BaseException, message: str) -> PreplineError:
    """Its retry comes no sooner than the server asked for."""
    wait = max(map(retry_after, _header_values(error, "retry-after")), default=0)
    if wait > LONGEST_WAIT_SECONDS:
        return DataError(f"{message} It asks for a wait of {wait:,.0f} s. Run again after that.")
    return PassingFault(message, retry_after=wait)


def retry_after(header: str) -> float:
    """In seconds. The header holds a number of seconds or an HTTP date."""
    if header.strip().isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        until = parsedate_to_datetime(header)
        return until.replace(tzinfo=until.tzinfo or UTC).timestamp() - time.time()
    return 0


def _metadata(error: BaseException) -> Mapping[str, Any]:
    """Of botocore's response."""
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}


def _header_values(error: BaseException, name: str) -> Iterator[str]:
    for cause in causes(error):
        of_response = getattr(getattr(cause, "response", None), "headers", None)
        for headers in (getattr(cause, "headers", None), of_response, _metadata(cause).get("HTTPHeaders")):
            if isinstance(headers, Mapping | Message) and isinstance(value := headers.get(name), str):
                yield value
