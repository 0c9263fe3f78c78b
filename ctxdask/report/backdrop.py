"""The photograph behind a drawing."""

import logging

from ctxdask.arrays import Pixels
from ctxdask.errors import InputError
from ctxdask.formats.photographs import load_photograph


def backdrop(photograph: str) -> Pixels | None:
    """None where there is none or it cannot be read: a drawing is no reason to lose a finished result."""
    try:
        return load_photograph(photograph) if photograph else None
    except (InputError, OSError) as error:
        logging.getLogger(__name__).warning("Drawn without its photograph: %s", error)
        return None
