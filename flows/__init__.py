"""Prefect flows: each runs the stages of the command of the same name, one Prefect task a stage."""

import os

SAFE_DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
    "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "",
}
"""Prefect reads its settings on import, and any server that it starts inherits them."""

for _name, _value in SAFE_DEFAULTS.items():
    os.environ.setdefault(_name, _value)

from .commands import FLOWS  # noqa: E402
from .commands import __getattr__ as __getattr__  # noqa: E402

__all__ = ["FLOWS"]
__all__ += [f"{name}_flow" for name in FLOWS]
