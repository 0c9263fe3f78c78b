"""From links to groups, and to the copies that a fit can do without."""

from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.grouping import layouts
from ctxdask.grouping.links import CHOSEN, Links, components, find_links
from ctxdask.grouping.signatures import Signatures
from ctxdask.splits import among, sorted_union

SAME_LAYOUT = 0.1
"""Copies whose layouts are closer teach a fit nothing new."""
MOST_ROUNDS = 64
ALWAYS_FITS = 8
"""A group may hold a quarter of the images, or this many."""


@dataclass(frozen=True, eq=False)
class Groups:
    leader: Ints
    """For each image, the one of its group with the lowest key. It seldom changes as a group grows."""
    redundant: Bools
    links: Links


def find_groups(images: Signatures) -> Groups:
    """The groups of near-copies, joined with those that the user chose. The images' order does not matter."""
    order = np.argsort(images.key, kind="stable")
    ordered, place = images[order], np.argsort(order)
    links = find_links(ordered)
    found = _within_limit(links[links.reason != CHOSEN], len(order))
    copies = components(found, len(order))
    chosen = links[links.reason == CHOSEN]
    label = components(Links.of((copies[chosen.first], copies[chosen.second]), CHOSEN), len(order))[copies]
    _, first, own = np.unique(label, return_index=True, return_inverse=True)
    return Groups(
        order[first[own]][place],
        _redundant(ordered, copies)[place],
        replace(links, first=order[links.first], second=order[links.second]),
    )


def repeats(images: Signatures, groups: Groups, own: int) -> Bools:
    """Which of the images after the first `own` are one of those, a near-copy of one, or in its group."""
    ours, theirs = images[:own], images[own:]
    same = among(theirs.fingerprints[:, :-1], sorted_union([ours.fingerprints]))
    same |= np.isin(groups.leader[own:], groups.leader[:own])
    for one, other in ((groups.links.first, groups.links.second), (groups.links.second, groups.links.first)):
        same[other[(one < own) & (other >= own)] - own] = True  # Also where a video was cut.
    # Unrelated sets share names such as 0001. Where most namesakes are the same image, all are.
    for names in ("stem", "key"):
        distinct, name = np.unique(getattr(images, names), return_inverse=True)
        wanted = np.bincount(name[:own], minlength=len(distinct))[name[own:]]
        if 2 * same[wanted > 0].sum() > (theirs.boxes.counts[wanted > 0] > 0).sum():
            # Folders may each have a 0001. Once all of ours are found, the rest are other images.
            same |= np.bincount(name[own:], same)[name[own:]] < wanted
    return np.isin(groups.leader[own:], groups.leader[own:][same])


def _within_limit(links: Links, count: int) -> Links:
    """One long video is cut at its weakest links, or no image could be held out from it."""
    most, label = max(count // 4, ALWAYS_FITS), components(links, count)
    keep = np.bincount(label)[label[links.first]] <= most
    parent, size = list(range(count)), [1] * count

    def root(image: int) -> int:
        while parent[image] != image:
            parent[image] = parent[parent[image]]
            image = parent[image]
        return image

    doubtful = np.flatnonzero(~keep)
    for link in doubtful[np.argsort(links.distance[doubtful], kind="stable")].tolist():
        one, other = root(int(links.first[link])), root(int(links.second[link]))
        if one != other and size[one] + size[other] <= most:
            parent[other], size[one], keep[link] = one, size[one] + size[other], True
    return links[keep]


def _redundant(images: Signatures, copies: Ints) -> Bools:
    """In each round, the first image left of each set of copies stands for those with its layout."""
    boxes, redundant = layouts.padded(images.boxes), np.zeros(len(images), np.bool_)
    left = np.flatnonzero(np.bincount(copies)[copies] > 1)
    for _ in range(MOST_ROUNDS):
        _, first, own = np.unique(copies[left], return_index=True, return_inverse=True)
        leader = left[first[own]]
        same = (layouts.distances(boxes, leader, left) < SAME_LAYOUT) & (leader != left)
        redundant[left[same]] = True
        left = left[~same & (leader != left)]
    return redundant
