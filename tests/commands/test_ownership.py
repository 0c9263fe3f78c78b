"""Every command that writes is aimed at what is not its own, and every such byte must survive."""

import json
import os
import shutil
import stat
import subprocess
import threading
from contextlib import chdir
from pathlib import Path

import pytest

import ctxdask
from ctxdask.commands import COMMANDS
from ctxdask.options import Input, Output
from ctxdask.ownership.target import Target
from ctxdask.runtime.claims import claim
from ctxdask.stages.demo import draw_dataset

from support.runs import COMMAND, cli, made_once

DATA = {"dataset": "in/data", "workers": 1}
DETECTED = DATA | {"detections": "in/detections.json"}
STORE = {"store": "in/store"}

CALLS = {
    "demo": {"images": 20},
    "crossval": DETECTED | {"folds": 2, "settings": ["co"]},
    "train": DATA,
    "relabel": DETECTED | {"model": "in/model.ctx"},
    "relabel csv": DETECTED | {"model": "in/model.ctx", "to": "csv"},
    "relabel yolo": DETECTED | {"model": "in/model.ctx", "to": "yolo"},
    "ingest": DETECTED,
    "detect": DATA | {"detectors": None},
    "maps": DATA | {"target": "keyboard", "splits": 1, "restarts": 1},
    "evaluate": DETECTED,
    "audit": DATA,
    "apply": {"dataset": "in/data", "decisions": "in/decisions.csv"},
    "relations": DATA | {"relations": "in/relations.csv"},
    "export": STORE | {"format": "coco"},
    "export yolo": STORE | {"format": "yolo"},
    "query": STORE,
    "query parquet": STORE | {"format": "parquet"},
    "retrain": DETECTED,
    "restore": {"version": None},
    "serve": DETECTED,
}
"""A call of each command that writes, without its output. A second word names another form of the output."""

OUTPUTS = {
    name: one
    for name, command in COMMANDS.items()
    for one in command.parameters
    if isinstance(one.option, Output)
}
NEED_A_REGISTRY = ("restore", "serve")
MAKERS = [name for name in CALLS if name not in NEED_A_REGISTRY]
KNOWN_BY_FORM = [
    "demo",
    "crossval",
    "train",
    "relabel",
    "relabel csv",
    "ingest",
    "maps",
    "relations",
    "query",
]
KNOWN_BY_FORM += ["query parquet", "retrain", "audit"]
COCO = json.dumps({"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [], "categories": []})


class Blind:
    classes, version = ("screen",), "1"

    def __call__(self, picture):
        from ctxdask.scenes import Candidates, Detections

        return Detections.of([[0, 0, 4, 4]], Candidates.of([0], [0.5]))


def output_of(name):
    return OUTPUTS[name.split()[0]].option


def call(name, out):
    """In the folder that `made` has filled."""
    command, arguments = name.split()[0], dict(CALLS[name])
    with pytest.MonkeyPatch.context() as patch:
        if command == "demo":  # Its crossval has a row of its own.
            patch.setitem(COMMANDS, "crossval", COMMANDS["crossval"]._replace(function=lambda *_, **__: None))
        elif command == "serve":
            patch.setattr("ctxdask.flows.serving.serve_flows", lambda *_: None)
        elif command == "detect":
            arguments["detectors"] = Blind()
        elif command == "restore":
            arguments["version"] = next(Path("out/retrain/models").iterdir()).stem
        return COMMANDS[command].function(**arguments | {OUTPUTS[command].name: out})


def contents(folder="."):
    """Each folder, and each file's identity: this changes with any write, even of the same bytes."""
    found = {}
    for parent, folders, names in os.walk(folder):
        found |= {os.path.normpath(f"{parent}/{name}"): "folder" for name in folders}
        for name in names:
            about = os.lstat(path := os.path.normpath(f"{parent}/{name}"))
            found[path] = about.st_ino, about.st_size, about.st_mtime_ns
    return found


def aim(name, out):
    """Whether the command refused. If so nothing has changed, and if not it has only added files."""
    before = contents()
    try:
        call(name, out)
    except ctxdask.CtxdaskError:
        assert contents() == before, f"{name} refused {out}, but left its mark"
        return True
    after = contents()
    assert [path for path in before if after.get(path) != before[path]] == [], f"{name} at {out}"
    for path in sorted(after.keys() - before, reverse=True):
        (os.rmdir if os.path.isdir(path) else os.unlink)(path)
    return False


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Inputs in `in`, and the output of each call in `out`."""

    def make(folder):
        draw_dataset(folder / "in", 20)
        with chdir(folder):
            write("in/decisions.csv", "decision,action,image\naccept,drop_image,scene0003\n")
            ctxdask.ingest(**DETECTED, **STORE)
            ctxdask.train(**DATA, model="in/model.ctx")
            for name in MAKERS:
                call(name, f"out/{name}")

    return made_once(tmp_path_factory, "outputs", make)


@pytest.fixture
def here(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here"))


def test_every_command_that_writes_has_a_call():
    assert {name.split()[0] for name in CALLS} == OUTPUTS.keys()


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("name", CALLS)
def test_foreign_files_and_folders(name):
    write("train.json", COCO)
    os.symlink("train.json", "link.json")
    assert aim(name, "train.json")
    assert aim(name, "link.json")

    # It holds something under every name that any command writes, and has been written to before.
    shutil.copytree("out/audit/.ctxdask", "project/.ctxdask")
    for path in Path("out").glob("*/**/*"):
        if path.is_file() and ".ctxdask" not in path.parts and len(path.parts) < 6:
            write(Path("project", *path.parts[2:]))
    write("project/class/notes.txt")
    write("project/annotations.json")
    assert aim(name, "project")
    shutil.rmtree("project/.ctxdask")
    assert aim(name, "project")

    for entry in output_of(name).entries or ():
        write(f"one/{entry}")
        assert aim(name, "one"), entry
        shutil.rmtree("one")


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("name", CALLS)
def test_its_own_inputs(name):
    os.symlink("in", "linked")
    declared = COMMANDS[name.split()[0]].parameters
    for given in (CALLS[name].get(one.name) for one in declared if isinstance(one.option, Input)):
        if given is not None and not aim(name, given.replace("in/", "linked/")):
            assert os.path.isdir(given), "it may only add its files to a folder"
    assert aim(name, "linked/data/Annotations/scene0001.xml")


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("name", OUTPUTS)
def test_the_outputs_of_other_commands(name):
    one_of_each_kind = {output_of(one).kind: one for one in reversed(MAKERS)}
    for other in (one for kind, one in one_of_each_kind.items() if kind != output_of(name).kind):
        out = Path("out", other)
        assert aim(name, out) or out.is_dir()
        for path in filter(Path.is_file, out.glob("*")) if not output_of(name).folder else ():
            assert aim(name, path), path
    if output_of(name).kind == "store":
        assert aim(name, "out/crossval/store.zarr")


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("name", MAKERS)
def test_it_replaces_its_own_output_until_the_user_changes_it(name, monkeypatch):
    out = Path("out", name)
    call(name, out)
    assert sorted(os.listdir("out")) == sorted(MAKERS)
    if output_of(name).kind in ("store", "model"):
        return
    written = [path for path in out.rglob("*") if path.is_file()] if out.is_dir() else [out]
    written = [path for path in written if not {".ctxdask", "store.zarr", "models"} & set(path.parts)]
    for path in sorted(set(written) - {out / "history.json"})[:4]:
        original = path.read_bytes()
        with monkeypatch.context() as patch, path.open("ab", buffering=0) as stream:
            stream.write(b"\n")
            if out.is_dir() or "user.ctxdask" in os.listxattr(path):
                patch.setenv("XDG_STATE_HOME", "another machine")
            assert aim(name, out), "edited in place"
        path.unlink()
        path.write_bytes(original + b"\n")
        assert aim(name, out), "saved as a new file"
        path.write_bytes(original)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("name", KNOWN_BY_FORM)
def test_an_output_with_no_record_is_known_by_its_form(name):
    """As version 0.1.0 left it, or a copy."""
    if os.path.isdir(out := f"out/{name}"):
        shutil.copytree(out, "copy", ignore=shutil.ignore_patterns(".ctxdask", "lockers"))
    else:
        shutil.copyfile(out, "copy")
    before = contents("copy").keys()
    call(name, "copy")
    assert before <= contents("copy").keys()


@pytest.mark.usefixtures("here")
def test_an_output_that_is_read_again_is_not_replaced_but_for_a_store_or_a_model():
    with pytest.raises(ctxdask.InputError, match="also an input"):
        ctxdask.relabel("in/data", "in/model.ctx", "out/relabel", detections="out/relabel")
    assert "also an input" in cli(
        "export", "in/store", "--format", "coco", "--out", "in/store/zarr.json", "--overwrite", code=1
    )
    notes = ["in/store/class/notes.txt", "in/store/image_width/c/notes.txt"]
    for note in notes:
        write(note)
    ctxdask.ingest("in/store", "in/store")
    assert [Path(note).read_text() for note in notes] == ["mine"] * 2
    model = ctxdask.load_model("in/model.ctx")
    model.save("in/model.ctx")
    for taken in ("in/detections.json", "out/retrain/current.ctx"):
        with pytest.raises(ctxdask.StoreError, match="not overwritten"):
            model.save(taken)


@pytest.mark.usefixtures("here")
def test_a_store_takes_its_dataset_grown_or_moved_and_no_other():
    draw_dataset("moved", 24)
    ctxdask.ingest("moved/data", "in/store")
    assert len(ctxdask.open_store("in/store").images()) == 24
    ctxdask.detect("in/data/Images", "found", detectors=Blind(), workers=1)
    ctxdask.detect("moved/data/Images", "found", detectors=Blind(), workers=1)

    # Another dataset whose files have the very same names.
    for folder, suffix in (("Images", "jpg"), ("Annotations", "xml")):
        for number in range(20):
            Path(to := f"other/{folder}").mkdir(parents=True, exist_ok=True)
            content = Path(f"moved/data/{folder}/scene{number + 1:04}.{suffix}").read_bytes()
            renamed = content.replace(b"scene%04d" % (number + 1), b"scene%04d" % number)
            Path(f"{to}/scene{number:04}.{suffix}").write_bytes(renamed)
    before = contents()
    assert "another dataset" in cli("ingest", "other", "--store", "in/store", code=1)
    with pytest.raises(ctxdask.StoreError, match="another dataset"):
        ctxdask.detect("other/Images", "found", detectors=Blind(), workers=1)
    assert contents() == before


@pytest.mark.usefixtures("here")
def test_overwrite_replaces_only_the_files_that_an_export_writes():
    label = next(Path("out/export yolo/labels").rglob("*.txt"))
    written = label.read_text()
    write(label)
    for mine in (label.with_name("mine.txt"), "out/export yolo/labels/train/mine.txt"):
        write(mine)
    before = contents()
    said = cli("export", "in/store", "--format", "yolo", "--out", "out/export yolo", "--overwrite")
    assert "left as they were" in said
    assert label.read_text() == written
    assert contents() | {str(label): None} == before | {str(label): None}


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("name", ["relabel", "query", "train", "export"])
def test_links_and_pipes_are_written_through(name):
    call(name, "plain")
    expected = Path("plain").read_bytes()
    os.mkdir("elsewhere")
    os.symlink("elsewhere/real", "link")
    call(name, "link")
    os.chmod("link", 0o600)
    call(name, "link")
    assert (os.path.islink("link"), Path("elsewhere/real").read_bytes()) == (True, expected)
    assert stat.S_IMODE(os.stat("link").st_mode) == 0o600

    os.mkfifo("pipe")
    read = []
    reader = threading.Thread(target=lambda: read.append(Path("pipe").read_bytes()), daemon=True)
    reader.start()
    call(name, "pipe")
    reader.join(10)
    assert (Path("pipe").is_fifo(), read) == (True, [expected])


@pytest.mark.usefixtures("here")
def test_standard_output_is_written_through():
    write("log", "earlier\n")
    with open("log", "a") as log:
        subprocess.run([*COMMAND, "query", "in/store", "--out", "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + Path("out/query").read_text()


def test_a_folder_of_many_files_loses_only_its_own_stale_ones(tmp_path):
    def publish(*names):
        with claim(Target(tmp_path / "out", Output("", kind="labels", folder=None))) as held:
            for name in names:
                write(f"{held.draft}/{name}", name)

    publish("labels/a.txt", "labels/b.txt")
    write(tmp_path / "out/labels/mine.txt")
    publish("labels/a.txt", "labels/c.txt")
    assert sorted(os.listdir(tmp_path / "out/labels")) == ["a.txt", "c.txt", "mine.txt"]
    before = contents(tmp_path)
    with pytest.raises(ctxdask.StoreError, match=r"mine\.txt"):
        publish("labels/d.txt", "labels/mine.txt")
    assert contents(tmp_path) == before
