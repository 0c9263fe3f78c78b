import csv
import json
import shutil
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import ctxdask
from ctxdask.cli.main import main
from ctxdask.stages.demo import draw_dataset


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    draw_dataset(folder, 60)
    return folder


def given(drawn):
    with open(drawn / "relations.csv") as stream:
        return [tuple(row) for row in csv.reader(stream)][1:]


def found(path):
    return {
        (graph["image"], relation["subject"], relation["object"], relation["relation"])
        for graph in json.loads(path.read_text())
        for relation in graph["relations"]
    }


def test_relations_are_found_in_images_that_had_no_labels(drawn, tmp_path):
    taught = [row for row in given(drawn) if row[0] < "scene0040"]
    (labels := tmp_path / "some.csv").write_text(
        "\n".join(["image,subject,object,relation", *map(",".join, taught)])
    )
    arguments = ["relations", drawn / "data", "--relations", labels, "--out", tmp_path / "graphs.json"]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    truth, ours = set(given(drawn)) - set(taught), found(tmp_path / "graphs.json") - set(taught)
    assert len(truth) > 50
    assert len(truth & ours) > 0.95 * len(truth | ours)


def test_graphs_of_detections_use_the_inputs_rows_whatever_the_shards(drawn, tmp_path):
    inputs = {"relations": drawn / "relations.csv", "detections": drawn / "detections.json"}
    tally = ctxdask.relations(drawn / "data", tmp_path / "one.json", **inputs)
    ctxdask.relations(
        drawn / "data", tmp_path / "many.json", shard_size=7, learn_from=drawn / "data", **inputs
    )
    assert (tmp_path / "one.json").read_bytes() == (tmp_path / "many.json").read_bytes()
    rows, graphs = (json.loads(path.read_text()) for path in (inputs["detections"], tmp_path / "one.json"))
    assert tally["objects"] == sum(len(graph["objects"]) for graph in graphs)
    assert sum(tally["relations"].values()) == len(found(tmp_path / "one.json")) > 100
    for graph in graphs:
        for thing in graph["objects"]:
            assert rows[thing["id"]]["image_id"] == graph["image_id"]
            assert rows[thing["id"]]["bbox"] == pytest.approx(thing["bbox"])
        ends = {relation[end] for relation in graph["relations"] for end in ("subject", "object")}
        assert ends <= {thing["id"] for thing in graph["objects"]}


def test_a_model_chooses_the_objects(drawn, tmp_path):
    data, detections = drawn / "data", drawn / "detections.json"
    model = ctxdask.train(data, tmp_path / "model", detections=detections, setting="threshold")
    ctxdask.relabel(data, model, tmp_path / "rows.json", detections=detections)
    out = tmp_path / "graphs.json"
    ctxdask.relations(data, out, relations=drawn / "relations.csv", detections=detections, model=model)
    kept = {
        place for place, row in enumerate(json.loads((tmp_path / "rows.json").read_text())) if row["kept"]
    }
    assert {thing["id"] for graph in json.loads(out.read_text()) for thing in graph["objects"]} == kept


def test_labelme_parts_teach_part_of(drawn, tmp_path):
    data, out = shutil.copytree(drawn / "data", tmp_path / "data"), tmp_path / "graphs.json"
    with pytest.raises(ctxdask.InputError, match="no LabelMe parts"):
        ctxdask.relations(data, out)
    parts = {(image, part, whole, "part of") for image, part, whole, name in given(drawn) if name == "on"}
    for image, part, whole, _ in parts:
        tree = ElementTree.parse(path := data / "Annotations" / f"{image}.xml")
        element = ElementTree.SubElement(tree.findall("object")[int(part)], "parts")
        ElementTree.SubElement(element, "ispartof").text = whole
        tree.write(path)
    ctxdask.relations(data, out)
    assert len(found(out) & parts) > 0.95 * len(found(out) | parts)


def test_a_bad_row_stops_the_run_unless_skipped(drawn, tmp_path, caplog):
    labels, out = tmp_path / "bad.csv", tmp_path / "graphs.json"
    labels.write_text((drawn / "relations.csv").read_text() + "scene0000,99,1,on\n")
    with pytest.raises(ctxdask.InputError, match="`99` is not the id"):
        ctxdask.relations(drawn / "data", out, relations=labels)
    assert not out.exists()
    assert ctxdask.relations(drawn / "data", out, relations=labels, skip_bad=True)["relations"]["on"] > 0
    assert "rows skipped: 1" in caplog.text
    with pytest.raises(ctxdask.InputError, match="also an input"):
        ctxdask.relations(drawn / "data", labels, relations=labels)
