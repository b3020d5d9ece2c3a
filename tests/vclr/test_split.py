"""`vclr split` and `vclr import-proposals`, and the layouts that they read."""

import pytest
import torch
from pycocotools.coco import COCO

from shapefirst.errors import InputError
from shapefirst.files import read_json, write_json
from tests.datasets import as_lvis, as_uvo
from tests.helpers import run
from vclr.data import rle
from vclr.data.annotations import read_annotations, read_training_set
from vclr.data.classes import known_ids, parse_known
from vclr.data.cutler import import_proposals
from vclr.data.split import split_annotations


def test_real_annotations_split_into_files_that_pycocotools_opens(data, tmp_path):
    source = data / "coco/annotations/instances_val2017.json"
    run("vclr", "split", source, "--known", "voc", "--out", tmp_path)
    known, novel, whole = COCO(tmp_path / "known.json"), COCO(tmp_path / "novel.json"), COCO(source)
    assert (len(known.cats), len(novel.cats)) == (20, 60) and known.imgs == novel.imgs == whole.imgs
    assert known.anns | novel.anns == whole.anns and known.anns.keys().isdisjoint(novel.anns)
    assert {item["category_id"] for item in known.anns.values()} <= known.cats.keys()
    assert split_annotations(source, "nonvoc")["known"]["annotations"] == list(novel.anns.values())
    assert "pass --overwrite" in run("vclr", "split", source, "--known", "cat", "--out", tmp_path, fails=True)
    with pytest.raises(InputError, match="names 80 of the 80 classes"):
        split_annotations(source, "coco")


@pytest.mark.parametrize("layout", [as_lvis, as_uvo])
def test_lvis_and_uvo_give_what_coco_does(scenes, tmp_path, layout):
    write_json(tmp_path / "other.json", layout(read_json(scenes / "train.json")))
    write_json(
        tmp_path / "novel.json",
        split_annotations(tmp_path / "other.json", ["Red_Metal"], collapse=True)["novel"],
    )

    def novel(path, known):
        images = read_annotations(path, known)
        return [
            (
                image.file_name.removeprefix("val2017/"),
                [(item.box, item.mask, item.area) for item in image.instances if not item.known],
            )
            for image in images
        ]

    assert novel(tmp_path / "novel.json", "none") == novel(scenes / "train.json", ["red metal"])
    assert list(COCO(tmp_path / "novel.json").cats) == [1]


def test_a_users_list_as_windows_saves_it(tmp_path):
    (tmp_path / "known.txt").write_bytes("\ufeffCouch\r\n\r\n café cup \r\nball\r\n".encode())
    classes = {0: "sofa", 1: "café_cup", 2: "ball", 3: "sports ball"}
    assert known_ids(classes, parse_known(str(tmp_path / "known.txt"))) == {0, 1, 2}
    assert known_ids(classes, parse_known("sofa, sports ball")) == {0, 3}


def result(image_id, score, x, width=10):
    mask = torch.zeros(1, 64, 64, dtype=torch.bool)
    mask[0, :10, x : x + width] = True
    return {
        "image_id": image_id,
        "category_id": 1,
        "score": score,
        "bbox": [x, 0, width, 10],
        "segmentation": rle.encode(mask)[0],
    }


def test_cutlers_results_are_suppressed_capped_and_trained_on(scenes, tmp_path):
    found = [
        result(1, 0.2, 50),
        result(1, 0.8, 0, 11),
        result(1, 0.9, 0),
        result(1, 0.5, 30),
        result(2, 0.1, 0),
    ]
    write_json(
        tmp_path / "cutler.json", [*found, result(99, 1, 0), {**result(3, 1, 0), "segmentation": None}]
    )
    arguments = "import-proposals", tmp_path / "cutler.json", "--top", 2, "--out", tmp_path / "p.json"
    assert "--annotations" in run("vclr", *arguments, fails=True)
    printed = run("vclr", *arguments, "--annotations", scenes / "train.json")
    assert "1 proposals of unlisted images, first image id 99" in printed
    assert "1 proposals without a segmentation, first image id 3" in printed
    images = read_training_set(scenes / "train.json", "none", tmp_path / "p.json")
    assert [[item.box[0] for item in image.proposals] for image in images] == [[], [0, 30], [0], []]
    labelled = read_training_set(
        scenes / "train.json", ["red metal"], tmp_path / "p.json", unlabelled_only=True
    )
    assert not any(image.proposals for image in labelled)


def test_pseudo_labels_without_scores_keep_their_order(scenes, tmp_path):
    import_proposals(scenes / "train.json", None, tmp_path / "p.json", nms_iou=1, top=1)
    first = [
        [item.box for item in image.instances[:1]] for image in read_annotations(scenes / "train.json", "all")
    ]
    assert [
        [item.box for item in image.instances] for image in read_annotations(tmp_path / "p.json", "all")
    ] == first
