"""Small stand-ins for the datasets of the paper, each in its own format and layout."""

from PIL import Image

from shapefirst.files import read_json, write_json


def as_lvis(coco):
    images = [
        {key: value for key, value in image.items() if key != "file_name"}
        | {"coco_url": f"x/val2017/{image['file_name']}"}
        for image in coco["images"]
    ]
    annotations = [
        {key: value for key, value in item.items() if key != "iscrowd"} for item in coco["annotations"]
    ]
    return {**coco, "images": images, "annotations": annotations}


def as_uvo(coco):
    """All images as one video, in which each object is seen in a single frame."""
    first, ids = coco["images"][0], [image["id"] for image in coco["images"]]
    video = {
        "id": 5,
        "width": first["width"],
        "height": first["height"],
        "file_names": [image["file_name"] for image in coco["images"]],
    }
    tracks = [
        {"id": item["id"], "video_id": 5, "category_id": item["category_id"]}
        | {
            plural: [item[key] if frame == item["image_id"] else None for frame in ids]
            for key, plural in (("bbox", "bboxes"), ("segmentation", "segmentations"), ("area", "areas"))
        }
        for item in coco["annotations"]
    ]
    return {"videos": [video], "annotations": tracks, "categories": coco["categories"]}


def without_masks(coco):
    annotations = [
        {key: value for key, value in item.items() if key != "segmentation"} for item in coco["annotations"]
    ]
    return {**coco, "annotations": annotations}


def _named(coco, *names):
    """Give the annotations the class `names` in turn, and leave the last image without the first."""
    last = coco["images"][-1]["id"]
    annotations = [
        {**item, "category_id": len(names) - 1 if item["image_id"] == last else index % len(names)}
        for index, item in enumerate(coco["annotations"])
    ]
    return {
        **coco,
        "annotations": annotations,
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
    }


def lay_out_datasets(scenes, root):
    train, val, proposals = (read_json(scenes / f"{name}.json") for name in ("train", "val", "proposals"))
    files = {
        "coco/annotations/instances_train2017.json": _named(train, "person", "zebra"),
        "coco/annotations/instances_val2017.json": _named(val, "person", "zebra"),
        "lvis/lvis_v1_val.json": as_lvis(_named(val, "necktie", "abacus")),
        "uvo/VideoDenseSet/UVO_video_val_dense_with_label.json": as_uvo(_named(val, "person", "other")),
        "objects365/annotations/objects365_val.json": without_masks(_named(val, "wild bird", "lamp")),
        "prepared/proposals.json": proposals,
        "prepared/self_labels.json": proposals,
        "clevr/train.json": train,
        "clevr/val.json": val,
        "vCLR_voc_train2017_top10.json": _named(train, "object"),
        "vCLR_coco_train2017_top5.json": _named(train, "object"),
        "openworld_instances_nonvoc_val2017_insseg.json": _named(val, "person"),
        "uvo_nonvoc_val_rle.json": _named(val, "object"),
        "openworld_lvis_noncoco_val_correct.json": _named(val, "object"),
        "openworld_objects365_noncoco_val.json": without_masks(_named(val, "object")),
    }
    links = {
        "train": "coco/train2017 clevr/train",
        "depth": "prepared/depth prepared/style prepared/edge clevr/depth clevr/style "
        "coco/train2017_depth_cmap",
        "val": "coco/val2017 clevr/val uvo/uvo_videos_dense_frames objects365/val prepared/val_depth "
        "prepared/val_style uvo_videos_dense_frames lvis_val object365_val",
    }
    for name, content in files.items():
        write_json(root / name, content)
    for source, names in links.items():
        for name in names.split():
            (root / name).symlink_to(scenes / source)
    # The authors' stylised views are JPEGs, and their README draws them one level above the images.
    (root / "style_coco_train2017").mkdir()
    for path in (scenes / "depth").iterdir():
        Image.open(path).save(root / "style_coco_train2017" / f"{path.stem}.jpg")
    variables = {
        f"{name.upper()}_ROOT": root / name for name in ("coco", "lvis", "uvo", "objects365", "clevr")
    }
    return variables | {"VCLR_PREPARED": root / "prepared", "VCLR_DATASETS": root}


# What each recipe must be, read from the paper: views, proposals, L_sim, pair filter, appearance changes.
FULL = (["depth", "style"], "proposals", 1, 0.5, True)
ABLATIONS = {
    "baseline_": ([], None, 0, 0.5, False),
    "figure1_clevr_baseline": ([], None, 0, 0.5, False),
    "figure1_clevr_views": (["depth", "style"], None, 0, 0.5, False),
    "table5_2": ([], "proposals", 0, 0.5, False),
    "table5_3": (["depth", "style"], "proposals", 0, 0.5, True),
    "table5_4": (["depth", "style"], "proposals", 1, 0.0, True),
    "table5_5": (["depth", "style"], "self_labels", 1, 0.5, True),
    "table6_natural": ([], *FULL[1:]),
    "table6_depth_edge": (["depth", "edge"], *FULL[1:]),
    "table6_depth": (["depth"], *FULL[1:]),
    "table6_style": (["style"], *FULL[1:]),
    "table8": ([], "proposals", 1, 0.5, False),
}


def expected_method(path):
    if path.parent.name == "release":
        return (["train2017_depth_cmap", "style_coco_train2017"], None, 1, 0.0, True)
    return next((method for start, method in ABLATIONS.items() if path.stem.startswith(start)), FULL)
