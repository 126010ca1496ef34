"""Salted digests, by which a release notices that a variable has changed without storing its value."""

import hmac
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from secrets import token_hex

from prepline.variables import Filled, VariableError, fill

_salt: ContextVar[str | None] = ContextVar("salt", default=None)


def new_salt() -> str:
    return token_hex(8)


@contextmanager
def salting(salt: str | None) -> Iterator[None]:
    token = _salt.set(salt)
    try:
        yield
    finally:
        _salt.reset(token)


def salted(fingerprint: str) -> str:
    """Unchanged if it is salted already, or if the warehouse has no salt because it never had variables."""
    salt = _salt.get()
    return _digest(fingerprint, salt) if salt and fingerprint and "." not in fingerprint else fingerprint


def digests_of(texts: Iterable[Filled]) -> dict[str, str]:
    """By reference, such as `${SALT}`."""
    salt = _salt.get() or new_salt()
    return {key: _digest(key + value, salt) for text in texts for key, value in text.values.items()}


def require_unchanged(digests: Mapping[str, str]) -> None:
    """Raises unless the environment gives the values that the `digests_of` were taken from."""
    for reference, digest in digests.items():
        if _digest(reference + fill(reference), digest.partition(".")[0]) != digest:
            raise VariableError(
                f"{reference} has another value than the release was built with. Set it to that value, "
                "or run the pipeline with the new one."
            )


def _digest(text: str, salt: str) -> str:
    return f"{salt}.{hmac.digest(salt.encode(), text.encode(errors='surrogateescape'), 'sha256').hex()[:16]}"
