"""Writing `relabel`'s rows in the order of its input. Tasks make the text, and the driver only joins it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from ctxdask import files
from ctxdask.arrays import Ints, Pixels, Strings
from ctxdask.formats import results
from ctxdask.formats.coco_results import JsonResults
from ctxdask.formats.coco_rows import Row, json_items, typed_ids
from ctxdask.formats.results import Verdicts
from ctxdask.formats.vocabulary import Id, Vocabulary
from ctxdask.labelled import flatten
from ctxdask.runtime import exchange
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling, Scenes
from ctxdask.stages.read_detections import Imported, ParsedPiece
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import offsets_of

_ROWS_AT_ONCE = 8192

Rows = tuple[list[Row], list[Row]]
"""Some of the detector's rows, and the classes that were proposed for them, which follow all the former."""


@dataclass(frozen=True, eq=False)
class Labelled:
    labelling: Labelling
    explanations: Strings | None
    """For each candidate and then each proposal, as JSON."""


@dataclass(frozen=True, eq=False)
class _Text:
    content: Part[Pixels]
    fields: tuple[str, ...]
    """Those that the rows of a table have."""
    columns: tuple[str, ...]
    """Those that they were written in."""


def write(
    run: Run,
    data: Dataset,
    labelled: Sequence[Part[Labelled]],
    counts: Sequence[int],
    imported: Imported | None,
    table: bool,
) -> None:
    """To the run's draft. `counts` are each shard's candidates."""
    shards = list(zip(data.shards, labelled, strict=True))
    # A proposed class gets the id that the detector would give it.
    ids = data.class_ids
    if data.detector_ids:
        ids = Vocabulary(tuple(data.detector_ids), data.detector_ids).class_ids(data.class_file)
    make: Callable[..., Iterator[Rows]]
    if imported is None:
        items: list[object] = list(zip(shards, offsets_of(counts).tolist(), strict=False))
        make = partial(_detected, ids, table)
    else:
        firsts = np.array([piece.first for piece in imported.pieces])
        inboxes = exchange.deliver(run, run.map("sort", _send, shards, firsts, run.parts), len(firsts))
        items = list(zip(imported.pieces, inboxes, strict=True))
        make = _Rewriter.of(data, imported, ids, table)
    texts = run.map("write", _encode, items, make, table, (), run.parts)
    with files.publishing(run.draft) as stream:
        stream.writelines(_table(run, texts, items, make) if table else _list(texts))


def _in_order(texts: Sequence[Sequence[_Text]]) -> Iterator[_Text]:
    return chain.from_iterable(zip(*texts, strict=True))


def _list(texts: Sequence[Sequence[_Text]]) -> Iterator[bytes | memoryview]:
    separator = b"\n"
    yield b"["
    for text in _in_order(texts):
        if content := text.content.load().data:
            yield from (separator, content)
            separator = b",\n"
    yield b"\n]\n"


def _table(
    run: Run, texts: list[list[_Text]], items: Sequence[object], make: Callable[..., Iterator[Rows]]
) -> Iterator[bytes | memoryview]:
    """A text that lacks a column of the whole table is made again."""
    columns = _columns(text.fields for text in _in_order(texts)) or results.TABLE_COLUMNS
    if again := [at for at, own in enumerate(texts) if {text.columns for text in own} - {columns, ()}]:
        redone = run.map("write", _encode, [items[at] for at in again], make, True, columns, run.parts)
        for at, own in zip(again, redone, strict=True):
            texts[at] = own
    yield (header := results.table_text([], columns))
    yield from (text.content.load()[len(header) :].data for text in _in_order(texts))


def _columns(listed: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(listed)))


def _encode(
    item: object, make: Callable[..., Iterator[Rows]], table: bool, columns: tuple[str, ...], parts: Parts
) -> list[_Text]:
    def text(content: bytes, fields: tuple[str, ...] = (), columns: tuple[str, ...] = ()) -> _Text:
        return _Text(parts.pass_on(np.frombuffer(content, np.uint8)), fields, columns)

    with files.without_gc():
        if not table:
            made = [(json_items(own), json_items(proposed)) for own, proposed in make(item)]
            return [text(b",\n".join(filter(None, (one[side] for one in made)))) for side in (0, 1)]
        both: Rows = [], []
        for own, proposed in make(item):
            both[0].extend(own)
            both[1].extend(proposed)
        columns = columns or _columns(chain(*both))
        return [
            text(results.table_text(rows, columns), _columns(rows), columns) if rows else text(b"")
            for rows in both
        ]


def _verdicts(shard: Shard, part: Part[Labelled], imported: bool) -> tuple[Scenes, Verdicts]:
    found = part.load()
    scenes, labelling, order = flatten(shard.load(), found.labelling)
    texts = None if found.explanations is None else found.explanations[order]
    return scenes, Verdicts.of(scenes, labelling, imported, texts)


def _detected(
    ids: dict[str, Id], table: bool, item: tuple[tuple[Shard, Part[Labelled]], int]
) -> Iterator[Rows]:
    own, proposed = results.detected_rows(*_verdicts(*item[0], imported=False), item[1], ids)
    if table:
        own, proposed = ([results.table_record(row, "", "") for row in rows] for rows in (own, proposed))
    yield own, proposed


def _send(shard: tuple[Shard, Part[Labelled]], firsts: Ints, parts: Parts) -> list[exchange.Parcel[Verdicts]]:
    _, verdicts = _verdicts(*shard, imported=True)
    return exchange.send(parts, verdicts, np.searchsorted(firsts, verdicts.source_row, "right") - 1)


@dataclass(frozen=True, eq=False)
class _Rewriter:
    """Gives a piece of the input its verdicts."""

    category_ids: Sequence[Id]
    """What to write for each of the file's."""
    like: Sequence[tuple[Id, str]]
    names: dict[Id, str] | None
    """For a table, the class that each id stands for."""

    @staticmethod
    def of(data: Dataset, imported: Imported, ids: dict[str, Id], table: bool) -> _Rewriter:
        keys, meanings = imported.survey.categories, imported.meanings
        own = (
            keys.ids if imported.survey.coco_ids else data.vocabulary.ids_of(meanings.names, data.class_file)
        )
        like = [(ids[name], name) for name in data.classes]
        # A proposed class is written as the input most often writes it.
        for at in np.argsort(imported.survey.by_category, kind="stable").tolist():
            if (label := meanings.labels[at]) >= 0 and imported.survey.by_category[at]:
                like[label] = own[at], keys.names[at] or data.classes[label]
        names = {id: name for name, id in ids.items()} | dict(zip(own, meanings.names, strict=True))
        return _Rewriter(own, like, names if table else None)

    def __call__(self, item: tuple[ParsedPiece, Sequence[Part[Verdicts]]]) -> Iterator[Rows]:
        piece, inbox = item
        file, keys = piece.load(), piece.keys.load()
        image, ids, numeric, image_names = (
            file.image,
            keys.id.copy(),
            keys.numeric_id.copy(),
            np.zeros_like(keys.id),
        )
        if piece.answers and (self.names is not None or not file.coco_ids):
            answers = exchange.receive(piece.answers)
            assert answers.images is not None
            places, at, images = np.full(len(keys), -1), answers.position, answers.images
            places[at], image_names[at] = np.arange(len(at)), images.name
            file = replace(file, image=places[image]).in_pixels(images)
            if not file.coco_ids:
                ids[at], numeric[at] = images.id, images.numeric_id

        def as_coco_rows(rows: slice) -> list[Row]:
            image_ids = typed_ids(ids[image[rows]], numeric[image[rows]])
            return results.as_coco_rows(file[rows], image_ids, self.category_ids)

        def record(row: Row, at: int) -> Row:
            name = row.get("category_name") or (self.names or {})[row["category_id"]]
            boxed = row if row.get("bbox") else row | {"bbox": file.xywh[at].tolist()}
            return results.table_record(boxed, image_names[image[at]], name)

        slices = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(file), _ROWS_AT_ONCE))
        batches = piece.source.rows() if isinstance(piece.source, JsonResults) else map(as_coco_rows, slices)
        verdicts, stop = exchange.receive(inbox) if inbox else None, 0
        verdicts = None if verdicts is None else verdicts.sorted_by(verdicts.source_row)
        for given in batches:
            start, stop = stop, stop + len(given)
            own, proposed = results.imported_rows(
                given, file.score[start:stop], piece.first + start, verdicts, self.like
            )
            if self.names is not None:
                own = list(map(record, own, range(start, stop)))
                proposed = [record(row, row["source_row"] - piece.first) for row in proposed]
            yield own, proposed
