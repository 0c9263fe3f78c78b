"""Runs a long command as a Prefect flow if a server is configured, and directly if not."""

import os
from pathlib import Path
from typing import Any

from ctxdask.commands import COMMANDS
from ctxdask.errors import CtxdaskError


def _server() -> str | None:
    if url := os.environ.get("PREFECT_API_URL"):
        return url
    # Importing Prefect takes a second, so it is asked only if it has a file that could name a server.
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"))
    shared = [Path(".env"), Path("pyproject.toml")]
    markers = (b"PREFECT_API_URL", b"[tool.prefect")
    mentioned = any(marker in file.read_bytes() for file in shared if file.is_file() for marker in markers)
    if not (mentioned or profiles.is_file() or Path("prefect.toml").is_file()):
        return None
    import ctxdask.flows  # noqa: F401 - turns Prefect's analytics off before it is imported

    # isort: split
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def call(name: str, arguments: dict[str, Any]) -> Any:
    if not COMMANDS[name].flow or (server := _server()) is None:
        return COMMANDS[name].function(**arguments)
    from ctxdask.flows import FLOWS

    try:
        return FLOWS[name](**arguments)
    except RuntimeError as error:
        if "Failed to reach API" not in str(error):
            raise
        raise CtxdaskError(
            f"no Prefect server answers at {server}; start it, or unset PREFECT_API_URL"
        ) from error
