"""The work of `suffice serve`: the application on uvicorn."""

import socket
import sys
from pathlib import Path
from typing import Any

import suffice
from suffice.cli.options import ExplainerFlags, InputFlags
from suffice.cli.session import Session
from suffice.errors import InputError, summary
from suffice.runtime.extras import require
from suffice.runtime.progress import announce

_SWITCH_SECONDS = 2e-4
"""A quick question takes the GIL back after each kernel, and would wait 5 ms for a slow one."""


def run_server(
    inputs: InputFlags,
    setting: ExplainerFlags,
    demo: bool,
    challenger: Path | None,
    address: tuple[str, int],
    options: dict[str, Any],
) -> None:
    """`options` are those of `suffice.app`."""
    if any((path is None) != demo for path in (inputs.model, inputs.table.data)):
        raise InputError("Pass either MODEL and DATA, or --demo.")
    for library in ("fastapi", "uvicorn"):
        require(library, "serve", "The service")
    with listening(address, options["token"]) as listener:
        announce("Reading the model and warming up...")
        if demo:
            from suffice.cli.demo import lender

            app = suffice.app(lender(), recourse={"exclude": ["age"]}, **options)
        else:
            session = Session(inputs, setting)
            explainer = suffice.Explainer(session.model, session.data, **session.explainer_options)
            second = challenger and session.banded(challenger)
            standing = session.settings["recourse"]
            app = suffice.app(explainer, recourse=standing, challenger=second, **options)
        host, port = listener.getsockname()[:2]
        announce(f"Open http://{f'[{host}]' if ':' in host else host}:{port}/ (Ctrl-C stops).")
        serve_on(listener, app)


def serve_on(listener: socket.socket, app: Any) -> None:
    import uvicorn

    sys.setswitchinterval(_SWITCH_SECONDS)
    config = uvicorn.Config(
        app, log_level="error", access_log=False, timeout_graceful_shutdown=1, ws="none"
    )
    uvicorn.Server(config).run([listener])


def listening(address: tuple[str, int], token: str | None) -> socket.socket:
    """It is opened first, so that a refusal comes before the wait."""
    from suffice.service.guard import check_token, is_loopback

    host, port = address
    check_token(token)
    if token is None and not is_loopback(host):
        raise InputError(
            f"On {host!r}, other machines could see the data's rows. Set a secret in "
            "SUFFICE_TOKEN, or leave out --host."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(address, family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({summary(error)}). Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
