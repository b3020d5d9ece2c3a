import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shapefirst.files import read_json
from vclr.data import rle
from vclr.data.annotations import ImageRecord, Instance, read_annotations
from vclr.data.classes import known_ids
from vclr.recall import average_recall, image_ranks

VOC_IDS = {1, 2, 3, 4, 5, 6, 7, 9, 16, 17, 18, 19, 20, 21, 44, 62, 63, 64, 67, 72}


def test_a_known_object_uses_up_a_rank():
    objects = [
        Instance(1, [0, 0, 9, 9], None, True, False),
        Instance(2, [20, 20, 10, 10], None, False, False),
    ]
    # The second box has IoU 0.72, so it counts at 5 of the 10 thresholds.
    ranks = image_ranks(ImageRecord(1, "a", 40, 40, objects), np.array([[0, 0, 9, 9], [20, 20, 30, 27.2]]))
    assert average_recall([ranks], [1, 2]) == {"bbox/AR@1": 0, "bbox/AR@2": 0.5}


def indexed(images, annotations):
    coco = COCO()
    annotations = [{**item, "id": index + 1, "category_id": 1} for index, item in enumerate(annotations)]
    coco.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 1}]}
    coco.createIndex()
    return coco


def test_recall_equals_pycocotools_on_real_annotations(data):
    path, random = data / "coco/annotations/instances_val2017.json", np.random.default_rng(0)
    raw, ranks, results = read_json(path), [], []
    assert known_ids({item["id"]: item["name"] for item in raw["categories"]}, "voc") == VOC_IDS
    for image in read_annotations(path, "voc"):
        truths = [
            coco_mask.decode(rle.from_segmentation(item.mask, image.height, image.width))
            for item in image.instances
        ]
        shifted = [np.roll(mask, random.integers(-4, 5, 2), (0, 1)) for mask in truths * 2]
        masks = [
            rle.encode(torch.from_numpy(shifted[index][None] > 0))[0]
            for index in random.permutation(len(shifted))
        ]
        found = [
            {**rle.annotation(mask), "image_id": image.id, "score": -rank} for rank, mask in enumerate(masks)
        ]
        boxes = np.array([item["bbox"] for item in found]).reshape(-1, 4)
        ranks.append(image_ranks(image, np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), masks))
        results += found

    ours = average_recall(ranks, [1, 10, 100])
    novel = [item for item in raw["annotations"] if item["category_id"] not in VOC_IDS]
    assert any(item["iscrowd"] for item in novel)
    for kind in ("bbox", "segm"):
        oracle = COCOeval(indexed(raw["images"], novel), indexed(raw["images"], results), kind)
        oracle.evaluate()
        oracle.accumulate()
        expected = oracle.eval["recall"][:, 0, 0].mean(0)
        assert 0 < expected[0] < expected[1] < expected[2] < 1
        assert [ours[f"{kind}/AR@{cap}"] for cap in (1, 10, 100)] == pytest.approx(expected, abs=1e-9)
