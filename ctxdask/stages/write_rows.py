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
    make: Callable[..., Rows]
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


def _list(texts: Sequence[Sequence[_Text]]) -> Iterator[bytes]:
    separator = b"\n"
    yield b"["
    for text in _in_order(texts):
        if content := text.content.load().tobytes():
            yield from (separator, content)
            separator = b",\n"
    yield b"\n]\n"


def _table(
    run: Run, texts: list[list[_Text]], items: Sequence[object], make: Callable[..., Rows]
) -> Iterator[bytes]:
    """A text that lacks a column of the whole table is made again."""
    columns = _columns(text.fields for text in _in_order(texts)) or results.TABLE_COLUMNS
    if again := [at for at, own in enumerate(texts) if {text.columns for text in own} - {columns, ()}]:
        redone = run.map("write", _encode, [items[at] for at in again], make, True, columns, run.parts)
        for at, own in zip(again, redone, strict=True):
            texts[at] = own
    yield (header := results.table_text([], columns))
    yield from (text.content.load()[len(header) :].tobytes() for text in _in_order(texts))


def _columns(listed: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(listed)))


def _encode(
    item: object, make: Callable[..., Rows], table: bool, columns: tuple[str, ...], parts: Parts
) -> list[_Text]:
    with files.without_gc():
        made, texts = make(item), []
        for rows in made:
            own = (columns or _columns(chain(*made))) if table and rows else ()
            content = results.table_text(rows, own) if own else json_items(rows)
            texts.append(
                _Text(parts.pass_on(np.frombuffer(content, np.uint8)), _columns(rows) if table else (), own)
            )
    return texts


def _verdicts(shard: Shard, part: Part[Labelled], imported: bool) -> tuple[Scenes, Verdicts]:
    found = part.load()
    scenes, labelling, order = flatten(shard.load(), found.labelling)
    texts = None if found.explanations is None else found.explanations[order]
    return scenes, Verdicts.of(scenes, labelling, imported, texts)


def _detected(ids: dict[str, Id], table: bool, item: tuple[tuple[Shard, Part[Labelled]], int]) -> Rows:
    own, proposed = results.detected_rows(*_verdicts(*item[0], imported=False), item[1], ids)
    if table:
        own, proposed = ([results.table_record(row, "", "") for row in rows] for rows in (own, proposed))
    return own, proposed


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

    def __call__(self, item: tuple[ParsedPiece, Sequence[Part[Verdicts]]]) -> Rows:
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
        if isinstance(piece.source, JsonResults):
            given = piece.source.rows()
        else:
            given = results.as_coco_rows(file, typed_ids(ids[image], numeric[image]), self.category_ids)
        verdicts = exchange.receive(inbox) if inbox else None
        own, proposed = results.imported_rows(given, file.score, piece.first, verdicts, self.like)
        if (names := self.names) is None:
            return own, proposed

        def record(row: Row, at: int) -> Row:
            name = row.get("category_name") or names[row["category_id"]]
            boxed = row if row.get("bbox") else row | {"bbox": file.xywh[at].tolist()}
            return results.table_record(boxed, image_names[image[at]], name)

        sources = [row["source_row"] - piece.first for row in proposed]
        return list(map(record, own, range(len(own)))), list(map(record, proposed, sources))
