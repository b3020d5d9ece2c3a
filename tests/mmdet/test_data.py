import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS
from mmengine import Config
from PIL import Image

from mmdet_vclr import OpenWorldRecall
from shapefirst.errors import InputError
from shapefirst.files import write_json
from shapefirst.images import read_image, write_image
from tests.mmdet.conftest import CONFIGS
from vclr.data import rle


def dataset(root, annotations, size, pipeline=None):
    images = [{"id": 0, "file_name": "a.jpg", "width": size[0], "height": size[1]}]
    annotations = [
        {"id": index, "image_id": 0, "category_id": 90, **item} for index, item in enumerate(annotations)
    ]
    write_json(
        root / "a.json",
        {"images": images, "annotations": annotations, "categories": [{"id": 90, "name": "x"}]},
    )
    steps = Config.fromfile(CONFIGS / "vclr_dino_r50_voc.py").train_pipeline
    paths = dict(data_root=str(root), ann_file="a.json", data_prefix=dict(img="images"), views=["views"])
    return DATASETS.build(dict(type="OpenWorldDataset", pipeline=(pipeline or list)(steps), **paths))


def test_view_image_and_masks_share_the_recipes_geometry(tmp_path):
    mask = np.zeros((90, 120), bool)
    mask[20:70, 30:80] = True
    write_image(tmp_path / "images/a.jpg", Image.fromarray(mask[..., None] * np.uint8([255, 255, 255])))
    write_image(tmp_path / "views/a.png", Image.fromarray(mask[..., None] * np.uint8([255, 0, 0])))
    samples = dataset(tmp_path, [rle.annotation(rle.encode(torch.from_numpy(mask[None]))[0])], (120, 90))
    np.random.seed(0)
    kinds, sizes = set(), set()
    for _ in range(12):
        sample = samples[0]
        natural, view = sample["inputs"][2] > 127, sample["views"][2] > 127  # red, as the host's order is BGR
        truth = torch.from_numpy(sample["data_samples"].gt_instances.masks.masks[0]).bool()
        assert (natural != view).float().mean() < 0.005
        assert (natural != truth).float().mean() < 0.01
        kinds.add(bool(sample["views"][0].any()))
        sizes.add(view.shape)
    assert len(kinds) == 2 and len(sizes) > 6


def test_every_mask_format_is_decoded_and_crowds_are_left_out(tmp_path):
    ring = torch.ones(1, 8, 8, dtype=torch.bool)
    ring[0, 2:6, 2:6] = False
    masks = [[[0, 0, 4, 0, 4, 4, 0, 4]], rle.encode(ring)[0], {"size": [8, 8], "counts": [8, 24, 32]}]
    annotations = [{"bbox": [0, 0, 8, 8], "segmentation": mask} for mask in masks]
    for name in ("images/a.jpg", "views/a.png"):
        write_image(tmp_path / name, Image.new("RGB", (8, 8)))
    samples = dataset(
        tmp_path,
        [*annotations, {**annotations[0], "iscrowd": 1}],
        (8, 8),
        lambda steps: steps[:3] + steps[5:],
    )
    truth = samples[0]["data_samples"].gt_instances
    assert truth.masks.areas.tolist() == [16, 48, 24]
    assert truth.labels.tolist() == [0, 0, 0]


@pytest.mark.parametrize("view_size", [(20, 40), (40, 20)])
def test_exif_orientation_holds_for_image_view_and_annotations(tmp_path, view_size):
    (tmp_path / "images").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "images/a.jpg", exif=exif)
    write_image(tmp_path / "views/a.png", Image.new("RGB", view_size))
    square = {"bbox": [0, 0, 4, 4], "segmentation": [[0, 0, 4, 0, 4, 4, 0, 4]]}
    samples = dataset(tmp_path, [square], (20, 40), lambda steps: steps[:3] + steps[5:])
    np.random.seed(0)
    if view_size == (20, 40):
        assert {samples[0]["views"].shape for _ in range(8)} == {(3, 40, 20)}
    else:
        with pytest.raises(InputError, match=r"views/a\.png is 40×20"):
            [samples[0] for _ in range(8)]


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("I;16", "PNG"), ("RGB", "WEBP")],
)
def test_the_hosts_reader_agrees_with_ours_and_evaluation_refuses_a_torn_file(tmp_path, mode, kind):
    colour = Image.merge("RGB", [Image.linear_gradient("L").rotate(turn) for turn in (0, 90, 180)])
    deep = Image.fromarray(np.asarray(colour)[..., 0] * np.uint16(257))
    (path := tmp_path / "images/a.jpg").parent.mkdir()
    (deep if mode == "I;16" else colour.convert(mode)).save(path, kind)
    write_image(tmp_path / "views/a.png", colour)
    square = {"bbox": [0, 0, 4, 4], "segmentation": [[0, 0, 4, 0, 4, 4, 0, 4]]}
    samples = dataset(tmp_path, [square], (256, 256), lambda steps: steps[:3] + steps[5:])
    theirs = samples[0]["inputs"].flip(0).permute(1, 2, 0).numpy()
    assert abs(theirs.astype(int) - np.asarray(read_image(path))).max() <= 2
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    metric = OpenWorldRecall(ann_file=str(tmp_path / "a.json"), known="none")
    found = {"bboxes": torch.zeros(0, 4), "scores": torch.zeros(0)}
    with pytest.raises(InputError, match=r"cannot read the image .*a\.jpg"):
        metric.process(None, [dict(img_id=0, img_path=str(path), ori_shape=(256, 256), pred_instances=found)])


def test_objects_with_an_empty_mask_or_box_are_left_out(tmp_path):
    for name in ("images/a.jpg", "views/a.png"):
        write_image(tmp_path / name, Image.new("RGB", (8, 8)))
    boxes_and_outlines = [
        ([0, 0, 8, 8], [0, 0, 8, 0, 8, 8, 0, 8]),
        ([0, 0, 8, 8], [1, 1] * 3),
        ([2, 2, 0, 3], [0, 0, 8, 0, 8, 8]),
    ]
    annotations = [{"bbox": box, "segmentation": [outline]} for box, outline in boxes_and_outlines]
    samples = dataset(tmp_path, annotations, (8, 8), lambda steps: steps[:3] + steps[5:])
    assert samples[0]["data_samples"].gt_instances.masks.areas.tolist() == [64]


@pytest.mark.parametrize("seed", range(12))
def test_deferred_masks_equal_the_hosts_after_any_flip_resize_and_crop(tmp_path, seed):
    random = np.random.default_rng(seed)
    size = random.integers(40, 300, size=2).tolist()
    for name in ("images/a.jpg", "views/a.png"):
        write_image(tmp_path / name, Image.new("RGB", size))
    outlines = (random.random((5, 4, 2)) * 0.5 + random.random((5, 1, 2)) * 0.5) * size
    annotations = [{"segmentation": [outline.ravel().tolist()]} for outline in outlines]
    masks = []
    for loader in (dict(type="LoadDeferredMasks"), dict(type="LoadAnnotations", with_mask=True)):
        np.random.seed(seed)
        samples = dataset(
            tmp_path, annotations, size, lambda steps, loader=loader: [*steps[:2], loader, *steps[3:]]
        )
        masks.append(samples[0]["data_samples"].gt_instances.masks.masks)
    assert masks[0].any() and np.array_equal(*masks)
