"""From links to groups, and to the copies that a fit can do without."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.grouping import layouts
from ctxdask.grouping.links import CHOSEN, REFERENCES, Links, accept, components
from ctxdask.grouping.searches import SEARCHES, search
from ctxdask.grouping.signatures import Placed, Signatures
from ctxdask.splits import among, sorted_union

SAME_LAYOUT = 0.1
"""Copies whose layouts are closer teach a fit nothing new."""
MOST_ROUNDS = 64
ALWAYS_FITS = 8
"""A group may hold a quarter of the images, or this many."""


@dataclass(frozen=True, eq=False)
class Members:
    """The images, of a dataset of `size`, that have a link. Each of the others is a group of its own."""

    size: int
    image: Ints
    """Their places, ascending."""
    group: Ints
    copies: Ints
    """The same for near-copies. A group may also hold images that the user chose to join."""

    @staticmethod
    def of(links: Links, size: int) -> Members:
        image, ends = np.unique(np.stack([links.first, links.second]), return_inverse=True)
        links, count = replace(links, first=ends[0], second=ends[1]), len(image)
        most = max(size // 4, ALWAYS_FITS)
        copies = components(_within_limit(links[links.reason != CHOSEN], count, most), count)
        chosen = links[links.reason == CHOSEN]
        group = components(Links.of((copies[chosen.first], copies[chosen.second]), CHOSEN), count)[copies]
        return Members(size, image, group, copies)

    @property
    def groups(self) -> int:
        return self.size - len(self.image) + len(np.unique(self.group))

    def leaders(self, key: Ints) -> Ints:
        """For each member, the one of its group with the lowest key. It seldom changes as a group grows."""
        order = np.argsort(key, kind="stable")
        distinct, first = np.unique(self.group[order], return_index=True)
        leaders: Ints = order[first[np.searchsorted(distinct, self.group)]]
        return leaders

    def spread(self, marked: Bools) -> Bools:
        """For each image, whether its group has one that is marked."""
        marked = marked.copy()
        marked[self.image] = np.isin(self.group, self.group[marked[self.image]])
        return marked

    def only(self, keep: Bools) -> Members:
        kept = keep[self.image]
        image = np.searchsorted(np.flatnonzero(keep), self.image[kept])
        return Members(int(keep.sum()), image, self.group[kept], self.copies[kept])

    def near(self, links: Links, own: int) -> Ints:
        """The images that share a group with one of the first `own`, or did before a video was cut."""
        ends = np.stack([links.first, links.second])
        crossing = ends[:, (ends < own).sum(axis=0) == 1].ravel()
        return np.union1d(crossing, self.image[np.isin(self.group, self.group[self.image < own])])


@dataclass(frozen=True, eq=False)
class Groups:
    """Of images that one process holds. `stages.groups` takes the same steps in tasks."""

    leader: Ints
    redundant: Bools
    links: Links
    members: Members


def find_links(images: Placed) -> Links:
    return accept([search(images, SEARCHES, images.lowest(REFERENCES), len(images))], len(images))


def find_groups(images: Signatures) -> Groups:
    """The groups of near-copies, joined with those that the user chose. The images' order does not matter."""
    leader, spare = np.arange(len(images)), np.zeros(len(images), np.bool_)
    links = find_links(Placed(leader, images))
    members = Members.of(links, len(images))
    linked = images[members.image]
    leader[members.image] = members.image[members.leaders(linked.key)]
    spare[members.image] = redundant(linked, members.copies)
    return Groups(leader, spare, links, members)


def repeats(images: Signatures, groups: Groups, own: int) -> Bools:
    """Which of the images after the first `own` are one of those, a near-copy of one, or in its group."""
    place = np.arange(len(images))
    same = same_images(Placed(place, images), own, groups.members.near(groups.links, own))
    return groups.members.spread(np.isin(place, same))[own:]


def same_images(images: Placed, own: int, near: Ints) -> Ints:
    """The places, from `own` on, of the images that are `near` an earlier one, or a revision of one.

    With each of its images, `images` must hold all that have the same `stem`.
    """
    later = images.place >= own
    ours, theirs, place = images.images[~later], images.images[later], images.place[later]
    same = among(theirs.fingerprints[:, :-1], sorted_union([ours.fingerprints])) | np.isin(place, near)
    # Unrelated sets share names such as 0001. Where most namesakes are the same image, all are.
    for names in ("stem", "key"):
        distinct, name = np.unique(getattr(images.images, names), return_inverse=True)
        wanted = np.bincount(name[~later], minlength=len(distinct))[name[later]]
        if 2 * same[wanted > 0].sum() > (theirs.boxes.counts[wanted > 0] > 0).sum():
            # Folders may each have a 0001. Once all of ours are found, the rest are other images.
            same |= np.bincount(name[later], same)[name[later]] < wanted
    return place[same]


def _within_limit(links: Links, count: int, most: int) -> Links:
    """One long video is cut at its weakest links, or no image could be held out from it."""
    label = components(links, count)
    keep = np.bincount(label)[label[links.first]] <= most
    if keep.all():
        return links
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


def redundant(images: Signatures, copies: Ints) -> Bools:
    """In each round, the first image left of each set of copies stands for those with its layout."""
    boxes, spare = layouts.padded(images.boxes), np.zeros(len(images), np.bool_)
    left = np.argsort(images.key, kind="stable")
    for _ in range(MOST_ROUNDS):
        _, first, own = np.unique(copies[left], return_index=True, return_inverse=True)
        leader = left[first[own]]
        same = (layouts.distances(boxes, leader, left) < SAME_LAYOUT) & (leader != left)
        spare[left[same]] = True
        left = left[~same & (leader != left)]
    return spare
