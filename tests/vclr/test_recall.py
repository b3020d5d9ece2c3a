import json

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shapefirst.errors import InputError
from shapefirst.files import read_json, write_json
from tests.helpers import run, spawn
from vclr.data import rle
from vclr.data.classes import known_ids
from vclr.evaluation.recall import COUNTS, SIZES, Recall
from vclr.evaluation.results import evaluate_results

VOC_IDS = {1, 2, 3, 4, 5, 6, 7, 9, 16, 17, 18, 19, 20, 21, 44, 62, 63, 64, 67, 72}
KNOWN, NOVEL, OTHER = [0, 0, 10, 10], [20, 20, 10, 10], [50, 50, 10, 10]
PERSON, ZEBRA = {"category_id": 1}, {"category_id": 2}


def files(folder, objects, *boxes):
    """Two images with the same `objects`, and the same `boxes` best first, listed in shuffled order."""
    images = [{"id": index, "file_name": f"{index}.jpg", "width": 99, "height": 99} for index in (4, 2)]
    annotations = [{**item, "image_id": index} for item in objects for index in (2, 4)]
    categories = [{"id": 1, "name": "person"}, {"id": 2, "name": "zebra"}]
    write_json(
        folder / "truth.json", {"images": images, "annotations": annotations, "categories": categories}
    )
    results = [
        {"image_id": index, "bbox": box, "score": -rank} for rank, box in enumerate(boxes) for index in (2, 4)
    ]
    write_json(folder / "found.json", np.random.default_rng(0).permutation(results).tolist())
    return folder / "truth.json", folder / "found.json"


def recalls(paths, protocol, key="bbox/AR@{}"):
    values = evaluate_results(Recall(paths[0], "voc", protocol, [1, 2, 3]), paths[1])
    return [values[key.format(cap)] for cap in (1, 2, 3)]


PAIR = [PERSON | {"bbox": KNOWN}, ZEBRA | {"bbox": NOVEL}]


@pytest.mark.parametrize(
    ("objects", "boxes", "vclr", "oln"),
    [
        # IoU 0.72 counts at 5 of the 10 thresholds.
        pytest.param(PAIR, [KNOWN, [20, 20, 10, 7.2]], [0, 0.5, 0.5], [0.5, 0.5, 0.5], id="known first"),
        pytest.param(PAIR, [KNOWN, KNOWN, NOVEL], [0, 0, 1], [0, 1, 1], id="a known object frees one rank"),
        pytest.param(PAIR, [OTHER, KNOWN, NOVEL], [0, 0, 1], [0, 1, 1], id="background frees none"),
        pytest.param(
            PAIR, [[0, 0, 10, 5.2], NOVEL], [0, 1, 1], [1, 1, 1], id="0.5 decides for all thresholds"
        ),
        pytest.param(PAIR, [[0, 0, 10, 4.8], NOVEL], [0, 1, 1], [0, 1, 1], id="below 0.5 is background"),
        pytest.param(
            [PAIR[0] | {"iscrowd": 1}, PAIR[1]],
            [[0, 0, 3, 3], [5, 5, 3, 3], NOVEL],
            [0, 0, 1],
            [1, 1, 1],
            id="a known crowd frees many",
        ),
        pytest.param(
            [ZEBRA | {"bbox": KNOWN, "iscrowd": 1}, PAIR[1]],
            [KNOWN, NOVEL],
            [0, 1, 1],
            [0, 1, 1],
            id="a novel crowd frees none",
        ),
        # The box lies on the known object, and on the novel one at IoU 0.62, which takes it first.
        pytest.param(
            [PAIR[0], ZEBRA | {"bbox": [0, 0, 10, 6.2]}], [KNOWN], [0.3] * 3, [0.3] * 3, id="novel first"
        ),
        # The first box has the novel object up to IoU 0.6, so at 0.5 the second is the known one's.
        pytest.param(
            [PERSON | {"bbox": [0, 0, 10, 11]}, ZEBRA | {"bbox": KNOWN}],
            [[0, 0, 10, 6.2], KNOWN],
            [0.3, 1, 1],
            [0.3] * 3,
            id="a removed box finds nothing",
        ),
    ],
)
def test_both_protocols_on_cases_worked_on_paper(tmp_path, objects, boxes, vclr, oln):
    paths = files(tmp_path, objects, *boxes)
    assert recalls(paths, "vclr") == pytest.approx(vclr)
    assert recalls(paths, "oln") == pytest.approx(oln)


def test_under_oln_novel_objects_free_ranks_for_known_ones_and_nothing_does_for_all(tmp_path):
    paths = files(tmp_path, PAIR, NOVEL, KNOWN)
    assert recalls(paths, "oln", "known/bbox/AR@{}") == [1, 1, 1]
    assert recalls(paths, "oln", "all/bbox/AR@{}") == [0.5, 1, 1]


def test_the_command_line(tmp_path):
    paths = files(tmp_path, PAIR, KNOWN, NOVEL)
    for protocol, expected in (("vclr", 0), ("oln", 1)):
        printed = run(
            "vclr",
            "evaluate",
            *paths,
            "--known",
            "voc",
            "--protocol",
            protocol,
            "--max-dets",
            "1,7",
            "--json",
        )
        assert (json.loads(printed)["bbox/AR@1"], json.loads(printed)["bbox/AR@7"]) == (expected, 1)
    assert "the annotations come first" in run("vclr", "evaluate", paths[0], paths[0], fails=True)


def test_results_without_boxes_by_name_or_empty(tmp_path):
    square = [[20, 20, 30, 20, 30, 30, 20, 30]]
    truth, found = files(tmp_path, [PAIR[1] | {"segmentation": square}])
    assert recalls((truth, found), "vclr") == recalls((truth, found), "oln", "segm/AR@{}") == [0, 0, 0]
    write_json(found, [{"file_name": "depth/2.png", "image_id": 77, "score": 1, "segmentation": square}])
    assert recalls((truth, found), "vclr") == recalls((truth, found), "vclr", "segm/AR@{}") == [0.5] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 3}, "1 results for images that .* lacks, first 3"),
        ({"score": float("nan")}, "not finite"),
        ({"bbox": [1, 2]}, "holds no COCO results"),
        (
            {"segmentation": rle.encode(torch.ones(1, 5, 6, dtype=torch.bool))[0]},
            "is 6×5, but the annotations say 99×99",
        ),
    ],
)
def test_faulty_results_are_named(tmp_path, change, message):
    truth, found = files(tmp_path, [PAIR[1] | {"segmentation": [[20, 20, 30, 20, 30, 30]]}])
    write_json(found, [{"image_id": 2, "bbox": NOVEL, "score": 1} | change])
    with pytest.raises(InputError, match=message):
        evaluate_results(Recall(truth), found)


def one_rank(rank, truth):
    recall = Recall(truth, "voc")
    recall.add(2, torch.tensor([[20, 20, 30, 30]]), torch.ones(1))  # on both ranks, as a padded sampler does
    if rank == 1:
        recall.add(4, torch.zeros(0, 4), torch.zeros(0))
    assert recall.compute()["bbox/AR@1"] == 0.5


def test_two_ranks_count_a_repeated_image_once(tmp_path):
    spawn(one_rank, tmp_path, files(tmp_path, PAIR)[0])


def oracle(images, annotations, results, kind):
    """pycocotools' recall as (size, cap)."""
    sets = COCO(), COCO()
    for coco, items in zip(sets, (annotations, results), strict=True):
        numbered = [{**item, "id": index + 1, "category_id": 1} for index, item in enumerate(items)]
        coco.dataset = {"images": images, "annotations": numbered, "categories": [{"id": 1}]}
        coco.createIndex()
    evaluation = COCOeval(*sets, kind)
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["recall"][:, 0].mean(0)


def test_recall_equals_pycocotools_on_real_annotations(data, tmp_path):
    path, random = data / "coco/annotations/instances_val2017.json", np.random.default_rng(0)
    raw, results = read_json(path), []
    assert known_ids({item["id"]: item["name"] for item in raw["categories"]}, "voc") == VOC_IDS
    sizes = {image["id"]: (image["height"], image["width"]) for image in raw["images"]}
    for item in raw["annotations"] * 2:
        mask = coco_mask.decode(rle.from_segmentation(item["segmentation"], *sizes[item["image_id"]]))
        (shifted,) = rle.encode(torch.from_numpy(np.roll(mask, random.integers(-4, 5, 2), (0, 1))[None] > 0))
        results.append(
            {**rle.annotation(shifted), "image_id": item["image_id"], "score": round(random.random(), 1)}
        )
    write_json(tmp_path / "found.json", results)
    ours = evaluate_results(Recall(path, "voc"), tmp_path / "found.json")

    groups = {
        "": [item for item in raw["annotations"] if item["category_id"] not in VOC_IDS],
        "all/": raw["annotations"],
    }
    groups["known/"] = [item for item in raw["annotations"] if item["category_id"] in VOC_IDS]
    assert all(any(item["iscrowd"] for item in group) for group in groups.values())
    counts = {
        image: sum(item["image_id"] == image and not item["iscrowd"] for item in groups[""])
        for image in sizes
    }
    expected = {}
    for kind in ("bbox", "segm"):
        for prefix, annotations in groups.items():
            table = oracle(raw["images"], annotations, results, kind)
            assert 0 < table[0, 0] < table[0, 1] < table[0, 2] < 1
            for suffix, row in zip(["", *(f"/{size}" for size in SIZES if not prefix)], table, strict=False):
                expected |= {
                    f"{prefix}{kind}/AR@{cap}{suffix}": value
                    for cap, value in zip((1, 10, 100), row, strict=True)
                }
        for name, (low, high) in COUNTS.items():
            images = [image for image in raw["images"] if low <= counts[image["id"]] <= high]
            row = oracle(images, groups[""], results, kind)[0]
            expected |= {
                f"{kind}/AR@{cap}/{name}": value for cap, value in zip((1, 10, 100), row, strict=True)
            }
    assert ours == pytest.approx(expected, abs=1e-12)


def test_crowded_random_boxes_equal_pycocotools(tmp_path):
    """Whole-pixel boxes on a small grid, so that most detections overlap several objects and many tie."""
    random = np.random.default_rng(1)

    def boxes(count):
        return [
            {
                "image_id": int(random.integers(20)),
                "bbox": random.integers([0, 0, 5, 5], [3, 3, 8, 8]).tolist(),
                "area": 1,
                "iscrowd": 0,
            }
            for _ in range(count)
        ]

    images = [{"id": index, "file_name": f"{index}.jpg", "width": 9, "height": 9} for index in range(20)]
    truth, found = (
        [item | PERSON for item in boxes(160)],
        [item | {"score": random.random()} for item in boxes(240)],
    )
    write_json(
        tmp_path / "truth.json",
        {"images": images, "annotations": truth, "categories": [{"id": 1, "name": "a"}]},
    )
    write_json(tmp_path / "found.json", found)
    ours = evaluate_results(Recall(tmp_path / "truth.json"), tmp_path / "found.json")
    assert [ours[f"bbox/AR@{cap}"] for cap in (1, 10, 100)] == pytest.approx(
        oracle(images, truth, found, "bbox")[0], abs=1e-12
    )
