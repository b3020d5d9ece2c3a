import numpy as np
import pytest
import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.data import get_detection_dataset_dicts
from detectron2.data import transforms as T
from PIL import Image

from detrex_vclr import ViewMapper, load_dataset, register_dataset
from shapefirst.errors import InputError
from shapefirst.files import write_json
from shapefirst.images import write_image
from tests.detrex.conftest import CONFIGS
from vclr.data import rle

SQUARE = {"bbox": [0, 0, 4, 4], "segmentation": [[0, 0, 4, 0, 4, 4, 0, 4]]}


def record(root, annotations, size):
    images = [{"id": 0, "file_name": "a.jpg", "width": size[0], "height": size[1]}]
    ids = [0, 7, 90]
    annotations = [
        {"id": index, "image_id": 0, "category_id": ids[index % 3], **item}
        for index, item in enumerate(annotations)
    ]
    categories = [{"id": index, "name": str(index)} for index in ids]
    write_json(root / "a.json", {"images": images, "annotations": annotations, "categories": categories})
    return load_dataset(annotations=str(root / "a.json"), images=str(root / "images"), views=["views"])[0]


def blank(root, size):
    for name in ("images/a.jpg", "views/a.png"):
        write_image(root / name, Image.new("RGB", size))


def test_view_image_boxes_and_masks_share_the_recipes_geometry(tmp_path):
    mask = np.zeros((90, 120), bool)
    mask[20:70, 30:80] = True
    write_image(tmp_path / "images/a.jpg", Image.fromarray(mask[..., None] * np.uint8([255, 255, 255])))
    write_image(tmp_path / "views/a.png", Image.fromarray(mask[..., None] * np.uint8([255, 0, 0])))
    as_rle = rle.annotation(rle.encode(torch.from_numpy(mask[None]))[0])
    as_polygon = {**as_rle, "segmentation": [[30, 20, 80, 20, 80, 70, 30, 70]]}
    source = record(tmp_path, [as_rle, as_polygon], (120, 90))
    mapper = instantiate(LazyConfig.load(str(CONFIGS / "vclr_dino_r50_voc.py")).dataloader.train.mapper)
    np.random.seed(0)
    kinds, sizes = set(), set()
    for _ in range(12):
        sample = mapper(source)
        natural, truth = sample["image"][0] > 127, sample["instances"]
        assert (natural != (sample["view"][0] > 127)).float().mean() < 0.005
        assert (natural != truth.gt_masks.tensor).float().mean((1, 2)).max() < 0.01
        torch.testing.assert_close(
            truth.gt_boxes.tensor, truth.gt_masks.get_bounding_boxes().tensor, atol=2, rtol=0
        )
        kinds.add(bool(sample["view"][2].any()))
        sizes.add(natural.shape)
    assert len(kinds) == 2 and len(sizes) > 6


def test_every_mask_format_is_decoded_and_crowds_are_left_out(tmp_path):
    ring = torch.ones(1, 8, 8, dtype=torch.bool)
    ring[0, 2:6, 2:6] = False
    masks = [SQUARE["segmentation"], rle.encode(ring)[0], {"size": [8, 8], "counts": [8, 24, 32]}]
    annotations = [{"bbox": [0, 0, 8, 8], "segmentation": mask} for mask in masks]
    blank(tmp_path, (8, 8))
    truth = ViewMapper(augmentation=[])(record(tmp_path, [*annotations, {**SQUARE, "iscrowd": 1}], (8, 8)))[
        "instances"
    ]
    assert truth.gt_masks.tensor.sum((1, 2)).tolist() == [16, 48, 24]
    assert truth.gt_classes.tolist() == [0, 0, 0]


def test_a_crop_removes_objects_by_box_and_by_mask(tmp_path):
    blank(tmp_path, (20, 20))
    corner = {"bbox": [0, 0, 20, 20], "segmentation": [[0, 0, 20, 0, 20, 2, 2, 2, 2, 20, 0, 20]]}
    sample = ViewMapper(augmentation=[T.CropTransform(10, 10, 8, 8)])(
        record(tmp_path, [SQUARE, corner], (20, 20))
    )
    assert len(sample["instances"]) == 0 and sample["instances"].gt_masks.tensor.shape == (0, 8, 8)


@pytest.mark.parametrize("view_size", [(20, 40), (40, 20)])
def test_exif_orientation_holds_for_image_view_and_annotations(tmp_path, view_size):
    blank(tmp_path, view_size)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "images/a.jpg", exif=exif)
    source, mapper = record(tmp_path, [SQUARE], (20, 40)), ViewMapper(augmentation=[])
    np.random.seed(0)
    if view_size == (20, 40):
        assert {mapper(source)["view"].shape for _ in range(8)} == {(3, 40, 20)}
    else:
        with pytest.raises(InputError, match=r"views/a\.png is 40×20"):
            [mapper(source) for _ in range(8)]


def test_a_registered_dataset_reaches_the_hosts_loader(scenes):
    paths = dict(annotations=str(scenes / "train.json"), images=str(scenes / "train"))
    register_dataset("scenes", **paths, known=["red metal"], proposal_file=str(scenes / "proposals.json"))
    records = get_detection_dataset_dicts("scenes")
    assert [item["is_proposal"] for item in records[0]["annotations"]] == [False, False, True] and len(
        records
    ) == 4


@pytest.mark.parametrize("seed", range(8))
def test_polygons_land_where_pycocotools_draws_them_after_any_flip_and_crop(seed, tmp_path):
    write_image(tmp_path / "a.png", Image.new("RGB", (90, 70)))
    random = np.random.default_rng(seed)
    points, (left, top) = random.uniform(5, 65, (6, 2)), random.integers(25, size=2).tolist()
    item = {
        "bbox": [*points.min(0), *points.max(0)],
        "bbox_mode": 0,
        "segmentation": [points.ravel().tolist()],
    }
    mapper = ViewMapper(augmentation=[T.HFlipTransform(90), T.CropTransform(left, top, 60, 45)])
    sample = mapper({"file_name": str(tmp_path / "a.png"), "width": 90, "height": 70, "annotations": [item]})
    moved = points * (-1, 1) + (90 - left, -top)
    assert torch.equal(sample["instances"].gt_masks.tensor[0], rle.decode([moved.ravel().tolist()], 45, 60))
