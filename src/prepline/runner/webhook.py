"""Posting one notice to a webhook."""

import base64
import json
import time
from contextlib import suppress
from datetime import UTC
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

if TYPE_CHECKING:
    from urllib.request import Request

ANSWER_SECONDS = 5
RETRY_DELAYS = (0.5, 2)
MOST_WAIT_SECONDS = 60


class Failure(NamedTuple):
    cause: str
    status: int | None = None


def post(address: str, body: dict[str, Any]) -> Failure | None:
    """Why it failed, if it did. The address is a secret, which the libraries' own messages may quote."""
    from http.client import HTTPException
    from urllib import request
    from urllib.error import HTTPError

    class NoRedirects(request.HTTPRedirectHandler):
        """A redirected POST would arrive as a GET without its body."""

        def redirect_request(self, *arguments: object) -> None:
            return None

    asked = waited = 0.0
    for delay in (0, *RETRY_DELAYS):
        pause = max(delay, asked)
        waited += pause
        if waited > MOST_WAIT_SECONDS:
            break
        time.sleep(pause)
        try:
            with request.build_opener(NoRedirects).open(_request(address, body), timeout=ANSWER_SECONDS):
                return None
        except HTTPError as error:
            with error:
                failure = Failure(f"it answered with status {error.code}", error.code)
            if error.code < 500 and error.code != 429:
                break
            asked = _seconds(error.headers.get("Retry-After", ""))
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            failure, asked = Failure(f"it did not answer ({type(reason).__name__})"), 0
            if isinstance(reason, TimeoutError):
                # It may have arrived all the same, and the command should end.
                break
    return failure


def _seconds(retry_after: str) -> float:
    """The header holds a number of seconds or an HTTP date."""
    from email.utils import parsedate_to_datetime

    if retry_after.strip().isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(retry_after)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return 0


def _request(address: str, body: dict[str, Any]) -> "Request":
    from urllib.request import Request

    parts = urlsplit(address)
    account, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "prepline"}
    if account:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(account).encode()).decode()}"
    return Request(parts._replace(netloc=host).geturl(), json.dumps(body).encode(), headers)
