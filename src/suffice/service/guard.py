"""Who may ask. Answers show the data's rows, so no stranger or other site may see one."""

import ipaddress
import re
import secrets
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from suffice.errors import InputError

_TOKEN = re.compile(r"[\w.~+/=-]{16,}", re.ASCII)


def check_token(token: object) -> None:
    if not (token is None or (isinstance(token, str) and _TOKEN.fullmatch(token))):
        raise InputError(
            "A token is at least 16 letters, digits or -._~+/=. Make one with "
            '`python -c "import secrets; print(secrets.token_urlsafe())"`.'
        )


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def admit(scope: Scope, token: str | None, public: bool) -> None:
    """Raises unless the request may be answered. What is `public` holds no data."""
    headers = Headers(scope=scope)
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    if origin is not None and origin.lower().partition("://")[2] != host:
        raise HTTPException(403, "The request comes from a page of another site (see Origin).")
    if token is None:
        _require_local(scope, host)
    elif not public:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), token.encode()):
            cause = "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})


def _require_local(scope: Scope, host: str) -> None:
    """A hostile page can point its own name at this machine, but the Host header then shows it."""
    server, client = ((scope.get(end) or [""])[0] for end in ("server", "client"))
    if any(_address(end) and not is_loopback(end) for end in (server, client)):
        raise HTTPException(403, "Only this machine is served. For others, set a token.")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    # A test client has no socket, and gives the server the name that it calls it by.
    if not name or not (is_loopback(name) or name == server):
        raise HTTPException(403, "The Host is not localhost. Use that name, or set a token.")


@lru_cache
def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
