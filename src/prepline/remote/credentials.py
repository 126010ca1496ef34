"""Keeps credentials out of addresses, fingerprints and other libraries' messages."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from prepline.variables import Filled, Span, names_in, spliced

_CREDENTIAL = re.compile(
    r".*(token|secret|password|passwd|passphrase|signature|credentials?|(api|access|account|private)key(id)?)"
    r"|sig|authorization|cookie|pwd|hmac|x(amz|goog|oss).*"
)
# These may also choose the data, so a change in one counts as an edit.
_PERHAPS_A_CREDENTIAL = re.compile("key|auth|connectionstring")
# The other parameters of a signed URL: those of CloudFront, S3 and Google, then Azure's.
_BESIDE_A_SIGNATURE = re.compile(
    r"(?i)expires|policy|key-pair-id|googleaccessid|s[eptvri]|spr|sip|srt|ss|sk\w+"
)
_NAMES_A_PLACE = re.compile("(?i)endpoint|region|host|port|^account_name$|^user(name)?$")
_LOGIN = re.compile(r"""://[^\s/@]*:[^\s'"]*@""")
_QUERY = re.compile(r"""\?[^\s'"]*=[^\s'"]*""")
_SHORTEST_SECRET = 4


def is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.fullmatch(re.sub("[^a-z]", "", name.lower())))


def may_be_credential(name: str) -> bool:
    return is_credential(name) or bool(_PERHAPS_A_CREDENTIAL.fullmatch(re.sub("[^a-z]", "", name.lower())))


def is_http(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def displayed(address: str) -> str:
    """Without its password and, for HTTP, without its user and its query, since either may be a token.

    A variable such as `${TOKEN}` stands in place of its value.
    """
    scheme, login, location, _ = _parts(spliced(address, _tokens_in_path(address)))
    user = "" if is_http(address) else login.partition(":")[0]
    return f"{scheme}://{user}{'@' * bool(user)}{location}" if scheme else address


def unsigned(address: str) -> str:
    """As `displayed`, with the parameters that choose the data. It stays the same when a URL is signed again."""
    pairs = {pair: unquote(pair.partition("=")[0]) for pair in _parts(address)[3].split("&") if pair}
    is_signed = not {"sig", "signature"}.isdisjoint(map(str.lower, pairs.values()))
    kept = [
        p
        for p, name in pairs.items()
        if not (is_credential(name) or (is_signed and _BESIDE_A_SIGNATURE.fullmatch(name)))
    ]
    return f"{displayed(address)}?{'&'.join(kept)}".removesuffix("?")


def secrets_in(address: str, storage_options: Mapping[str, Any]) -> list[str]:
    _, login, _, query = _parts(address)
    values = [pair.partition("=")[2] for pair in query.split("&")]
    tokens = [address[span.start : span.end] for span in _tokens_in_path(address)]
    written = [login, login.partition(":")[2], query, *values, *tokens]
    options = (value for name, value in storage_options.items() if not _NAMES_A_PLACE.search(name))
    return [*written, *map(unquote, written), *_texts(list(options))]


def credentials_in(options: Any) -> Iterator[str]:
    """The texts under a name such as `token`, at any depth."""
    for name, value in options.items() if isinstance(options, Mapping) else ():
        yield from _texts(value) if may_be_credential(str(name)) else credentials_in(value)


def without_credentials(options: Any) -> Any:
    if isinstance(options, Mapping):
        return {name: without_credentials(v) for name, v in options.items() if not is_credential(str(name))}
    return unsigned(options) if isinstance(options, str) else options


def scrubbed(message: str, secrets: Iterable[str] = ()) -> str:
    """Any URL's password and query go too, as a server may have redirected to a signed one."""
    message = _QUERY.sub("?***", _LOGIN.sub("://***@", message))
    for secret in sorted(set(secrets), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return message


def _tokens_in_path(address: str) -> list[Span]:
    """Of an HTTP address, as far as the names of its variables tell."""
    if not (isinstance(address, Filled) and is_http(address)):
        return []
    end = len(address.partition("?")[0])
    start = end - len(_parts(address)[2].partition("/")[2])
    within = (span for span in address.references if start <= span.start and span.end <= end)
    named = ((span, name) for span in within for name in names_in(span.text)[:1])
    # A default is left out, because it would be the token.
    return [span._replace(text=f"${{{name}}}") for span, name in named if is_credential(name)]


def _parts(address: str) -> tuple[str, str, str, str]:
    """The scheme, the login, the host with the path, and the query. Outside HTTP, `?` belongs to a glob."""
    scheme, separator, rest = address.partition("://")
    if not separator:
        return "", "", address, ""
    rest, _, query = rest.partition("?") if is_http(address) else (rest, "", "")
    # People leave `/` and `@` in passwords unescaped. A colon before digits alone starts a port.
    found = re.match(r"([^/:@]*:(?!\d*/).*@|[^/]*@)?(.*)", rest, re.DOTALL)
    assert found
    return scheme, (found[1] or "@")[:-1], found[2], query


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        # As in `Bearer abc`, where a message may quote only the token.
        yield from {value, value.rpartition(" ")[2]}
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
