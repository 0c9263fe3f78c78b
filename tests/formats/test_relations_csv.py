import numpy as np
import pytest

from ctxdask.errors import InputError
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.relations import find_triples, read_statements
from ctxdask.scenes import Annotations, Images, Scenes
from ctxdask.tables import Ragged

SCENES = Scenes.of(
    ["lamp", "desk", "mug"],
    Images.of(["office/007", "office/012"]),
    Ragged.from_counts(Annotations.of([0, 1, 2, 1, 2, 2], np.ones((6, 4)), id=[5, 6, 7, 0, 1, 2]), [3, 3]),
)
CLASSES = ClassFile.of(["desk", "mug"])
HEADER = "image,subject,object,relation\n"
CLEAN = HEADER + "office/007,7,6,on\noffice/012,1,2,next to\noffice/007,5,6,on\n"


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "relations.csv").write_bytes(text.encode(encoding))
    statements, faults = read_statements(path, SCENES.images)
    triples, misfits = find_triples(statements, SCENES, CLASSES)
    rows = zip(triples.subject, triples.object, triples.relation, strict=True)
    return [(subject, other, triples.names[k]) for subject, other, k in rows], faults + misfits


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\nOur labels;;;\n\n" + CLEAN.replace(",", ";") + ";;;\n", "utf-8"),
        (CLEAN.replace("office/", "").replace("0", ""), "utf-8"),
        (HEADER + "office\\007.JPG,Mug,desk,on\noffice\\012.JPG,1,2,next_to.\n", "utf-8"),
        (
            'note, Predicate,Object_ID ,Subject ID,Image\n"a, b", On ,6.0,7,007\n,"Next  to",02,1,012,,\n',
            "utf-8",
        ),
    ],
)
def test_every_way_of_saving_gives_the_same_triples(tmp_path, text, encoding):
    # The lamp is of no class, so the rows after it move up and its relation is left out.
    assert read(tmp_path, text, encoding) == ([(1, 0, "on"), (3, 4, "next to")], [])


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("office/999,7,6,on", "`office/999` is not an image of the dataset"),
        ("office/007,8,6,on", "`8` is not the id or class of an object in office/007"),
        ("office/012,mug,0,on", "`mug` fits 2 objects in office/012"),
        ("office/007,7,mug,on", "the subject and the object are the same"),
        ("office/007,7,6", "the relation is missing"),
    ],
)
def test_a_bad_row_is_named_and_the_others_are_read(tmp_path, row, fault):
    assert read(tmp_path, CLEAN + row) == (read(tmp_path, CLEAN)[0], [f"line 5: {fault}"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        (CLEAN.removeprefix(HEADER), "needs a header"),
        (HEADER, "holds no relations"),
        (HEADER + "office/007,7,6,on, or near", "line 2 has more cells"),
        (HEADER + 'office/007,7,6,"on\noffice/012,1,2,on\n', "line 3"),
        ("object," + HEADER, "two columns called object"),
        (HEADER + "office/007,7,6,à côté", "not UTF-8"),
        (HEADER + "".join(f"office/007,7,6,r{k}\n" for k in range(1001)), "limit of 1,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"relations.csv: .*{message}"):
        read(tmp_path, text, "cp1252")
