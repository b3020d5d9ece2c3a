import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

# Triton reads this when it is imported, which torchvision does, so it comes before the project's imports.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from demo.dataset import write_scenes
from shapefirst.files import read_json, write_json
from tests.datasets import lay_out_datasets
from tests.helpers import ROOT, run
from vclr.data.proposals import write_proposals


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)  # which both hosts' pipelines draw from


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SHAPEFIRST_DATA"):
        pytest.skip("SHAPEFIRST_DATA does not name the folder of real images")
    return Path(os.environ["SHAPEFIRST_DATA"]).resolve()


def one_square(image):
    mask = torch.zeros(1, image.height, image.width, dtype=torch.bool)
    mask[:, 2:20, 2:20] = True
    return mask, torch.ones(1)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, "train", 4, size=64, seed=0, depth=root / "depth")
    write_scenes(root, "val", 2, size=64, seed=1)
    write_proposals(root / "train", root / "proposals.json", lambda: one_square, {})
    return root


@pytest.fixture(scope="session")
def small_coco(data, tmp_path_factory):
    """Six real images of each split with edge views and proposals, as the recipes' environment variables."""
    prepared = tmp_path_factory.mktemp("prepared")
    root = prepared / "train2017" / "coco"
    for split in ("train2017", "val2017"):
        coco = read_json(data / f"coco/annotations/instances_{split}.json")
        coco["images"] = sorted(coco["images"], key=lambda image: image["id"])[:6]
        ids = {image["id"] for image in coco["images"]}
        coco["annotations"] = [item for item in coco["annotations"] if item["image_id"] in ids]
        write_json(root / f"annotations/instances_{split}.json", coco)
        (root / split).mkdir()
        for image in coco["images"]:
            shutil.copy(data / "coco" / split / image["file_name"], root / split)
    run("vclr", "views", root / "train2017", "--kind", "edge", "--out", prepared / "edge")
    run("vclr", "propose", root / "train2017", "--size", 224, "--out", prepared / "proposals.json")
    return {"COCO_ROOT": root, "VCLR_PREPARED": prepared}


@pytest.fixture(scope="session")
def every_dataset(scenes, tmp_path_factory):
    """The rendered scenes, laid out as each dataset that a recipe reads, as environment variables."""
    return lay_out_datasets(scenes, tmp_path_factory.mktemp("datasets"))


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """A small sample of each format at version 1, and in `expected.json` what their models computed then."""
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(ROOT / "tests/stored/version1.tar.xz", folder)
    return folder
