"""Repeated images, from the links that the grouping found."""

import numpy as np

from ctxdask.arrays import TEXT, Strings
from ctxdask.audit.findings import Copies
from ctxdask.grouping.links import PHOTOGRAPH, REASONS, Links
from ctxdask.grouping.signatures import Signatures


def find_copies(images: Signatures, links: Links, split: Strings) -> Copies:
    links = links[links.reason == PHOTOGRAPH]
    one, other = links.second, links.first
    reason = np.array(REASONS, TEXT)[links.reason]
    return Copies(images.name[one], split[one], images.name[other], split[other], reason, links.distance)
