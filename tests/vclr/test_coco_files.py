"""One dataset, as each tool would write it, must read as the clean file does."""

import copy
import json
import unicodedata

import pytest
import torch
from PIL import Image

from shapefirst.errors import InputError
from shapefirst.images import write_image
from vclr.data import rle
from vclr.data.annotations import read_training_set
from vclr.data.samples import find_files

NAMES = ["café 1.jpg", "b.jpg"]
CLEAN = {
    "info": {},
    "images": [{"id": id, "file_name": name, "width": 8, "height": 6} for id, name in enumerate(NAMES, 1)],
    "categories": [{"id": 1, "name": "airplane"}, {"id": 2, "name": "tv"}, {"id": 3, "name": "zebra"}],
    "annotations": [
        {"id": id, "image_id": image, "category_id": id, "iscrowd": 0, "area": 12, "bbox": [2, 0, 2, 6]}
        | {"segmentation": [[2, 0, 4, 0, 4, 6, 2, 6]]}
        for id, image in ((1, 1), (2, 2), (3, 2))
    ],
}


def each(section, change):
    return lambda coco: [item.update(change(item)) for item in coco[section]]


def without(section, *keys):
    return lambda coco: [item.pop(key) for item in coco[section] for key in keys]


def from_zero(coco):
    for item in (*coco["images"], *coco["categories"], *coco["annotations"]):
        item.update({key: value - 1 for key, value in item.items() if key.endswith("id")})


def named(*names):
    return each("categories", lambda item: {"name": names[item["id"] - 1]})


def degenerate(coco):
    coco["annotations"][0]["segmentation"] += [[], [1, 1], [1, 1, 5, 5], [3, 3, 3, 3, 3, 3]]
    coco["annotations"][1]["segmentation"][0].append(7)


PAINTED = {
    "segmentation": {"size": [6, 8], "counts": [12, 12, 24]},
    "iscrowd": 1,
    "attributes": {"occluded": False},
}
DIALECTS = {
    "CVAT's painted masks": each("annotations", lambda _: PAINTED),
    "Label Studio's paths": each(
        "images", lambda item: {"file_name": f"../../media/upload/3/{item['file_name']}"}
    ),
    "Label Studio on Windows": each("images", lambda item: {"file_name": f"images\\{item['file_name']}"}),
    "Roboflow's class 0": lambda coco: coco["categories"].insert(0, {"id": 0, "name": "things"}),
    "LVIS's addresses": lambda coco: [
        item.update(coco_url=f"http://example.org/val/{item.pop('file_name')}") for item in coco["images"]
    ],
    "ids from 0": from_zero,
    "no info": lambda coco: coco.pop("info"),
    "no area, iscrowd or id": without("annotations", "area", "iscrowd", "id"),
    "no boxes": without("annotations", "bbox"),
    "another case": named("Airplane", "TV", "ZEBRA"),
    "VOC's spellings": named("aeroplane", "tvmonitor", "zebra"),
    "degenerate polygons": degenerate,
    "a polygon outside a list": each("annotations", lambda item: {"segmentation": item["segmentation"][0]}),
    "numbers as text": each("annotations", lambda _: {"iscrowd": "0", "bbox": ["2", "0", "2", "6"]}),
    "a mask's size as text": each(
        "annotations", lambda _: {"segmentation": {"size": ["6", "8"], "counts": [12, 12, 24]}}
    ),
    "sizes as floats": each("images", lambda _: {"width": 8.0, "height": 6.0}),
    "boxes dragged backwards": each("annotations", lambda _: {"bbox": [4, 6, -2, -6]}),
}


def read(folder, change, encoding="utf-8", known="voc"):
    change(coco := copy.deepcopy(CLEAN))
    (folder / "a.json").write_text(json.dumps(coco, ensure_ascii=False), encoding=encoding)
    for name in NAMES:  # as they come from a Mac
        write_image(folder / "images" / unicodedata.normalize("NFD", name), Image.new("RGB", (8, 6)))
    images = read_training_set(folder / "a.json", known)
    files = find_files(images, folder / "images", [folder / "images"])
    return [
        (
            paths,
            [
                (item.box, rle.decode(item.mask, image.height, image.width).tolist())
                for item in image.instances
            ],
        )
        for image, paths in zip(images, files, strict=True)
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_reads_as_the_clean_file(dialect, encoding, tmp_path):
    clean = read(tmp_path, lambda _: None)
    assert [int(torch.tensor(mask).sum()) for _, items in clean for _, mask in items] == [12, 12]
    assert read(tmp_path, DIALECTS[dialect], encoding) == clean


def test_without_categories_all_classes_can_be_known_but_no_named_ones(tmp_path):
    assert read(tmp_path, lambda coco: coco.pop("categories"), known="all") == read(
        tmp_path, len, known="all"
    )
    with pytest.raises(InputError, match="do not name the class with id 1"):
        read(tmp_path, lambda coco: coco.pop("categories"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (each("images", lambda _: {"id": 1}), "the same id"),
        (each("images", lambda _: {"width": None}), "has no width"),
        (each("images", lambda _: {"height": 0}), "the size 8×0"),
        (each("images", lambda _: {"width": 20_000, "height": 20_000}), "178,956,970 at most"),
        (
            each("images", lambda item: {"file_name": f"{item['id']}/b.jpg"}),
            "more than one image is called b.jpg",
        ),
        (each("images", lambda item: {"file_name": f"{item['id']}.jpg"}), "has no 1.jpg"),
        (each("annotations", lambda _: {"category_id": 9}), "do not name the class with id 9"),
        (each("annotations", lambda _: {"bbox": [1, 2, 3]}), "id 1 has the bbox .* not four numbers"),
        (
            each("annotations", lambda _: {"segmentation": {"size": [6, 8], "counts": [9, 99]}}),
            "do not add up",
        ),
        (each("annotations", lambda _: {"segmentation": {"size": [8, 6], "counts": [48]}}), "a mask of 6×8"),
        (without("annotations", "bbox", "segmentation"), "neither a bbox nor"),
        (lambda coco: coco.update(annotations=coco["annotations"][:1] * 2001), "2,000 at most, not 2,001"),
    ],
)
def test_what_is_ambiguous_or_too_large_is_named(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, change)


def test_a_real_crowd_stays_one(tmp_path):
    crowd = {key: value for key, value in PAINTED.items() if key != "attributes"}
    assert [len(items) for _, items in read(tmp_path, lambda coco: coco["annotations"][0].update(crowd))] == [
        0,
        1,
    ]
