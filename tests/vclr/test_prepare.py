"""`vclr views` and `vclr propose`."""

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from scipy.ndimage import binary_dilation, binary_erosion
from scipy.stats import spearmanr

from shapefirst.errors import InputError
from shapefirst.files import read_json
from shapefirst.images import read_image, write_image
from tests.helpers import run
from vclr.data.maskcut import cut_objects, snap_to_colours
from vclr.data.proposals import write_proposals
from vclr.data.style import style_view
from vclr.data.views import depth_view, find_views, write_views


@pytest.fixture
def images(tmp_path):
    for index, name in enumerate(["a.jpg", "b/a.png", "c d.1.png"]):
        image = Image.new("RGB", (40 + index, 30))
        image.paste("white", (10, 8, 30, 22))
        write_image(tmp_path / "images" / name, image)
    return tmp_path / "images"


class Interrupted:
    """Does `work` on `budget` images, then acts as Ctrl-C does."""

    def __init__(self, work, budget):
        self.work, self.budget = work, budget

    def __call__(self, image):
        self.budget -= 1
        if self.budget < 0:
            raise KeyboardInterrupt
        return self.work(image)


def bright_part(image):
    return torch.from_numpy(np.asarray(image)[None, ..., 0] > 127), torch.tensor([0.5])


def test_edge_views_from_the_command_line(images, tmp_path):
    assert "3 new edge views" in run("vclr", "views", images, "--kind", "edge", "--out", tmp_path / "edge")
    (path,) = find_views(tmp_path / "edge", ["c d.1.png"])
    rows, columns = np.asarray(read_image(path))[..., 0].nonzero()
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == pytest.approx((8, 21, 10, 29), abs=1)
    assert "kind was 'edge' and is now 'depth'" in run(
        "vclr", "views", images, "--out", tmp_path / "edge", fails=True
    )
    with pytest.raises(InputError, match=r"lacks the views of 1 images, first e\.jpg"):
        find_views(tmp_path / "edge", ["a.jpg", "e.jpg"])


def test_views_go_on_after_an_interruption_and_overwrite_nothing(images, tmp_path):
    out = tmp_path / "views"
    with pytest.raises(KeyboardInterrupt):
        write_views(images, out, lambda: Interrupted(Image.Image.copy, 2), {})
    assert write_views(images, out, lambda: Interrupted(Image.Image.copy, 1), {}) == 1
    with pytest.raises(InputError, match="inside the image folder"):
        write_views(images, images / "views", None, {})
    with pytest.raises(InputError, match="did not write"):
        write_views(out, images, None, {})


def test_proposals_go_on_after_an_interruption(images, tmp_path):
    whole, resumed = tmp_path / "whole.json", tmp_path / "resumed.json"
    write_proposals(images, whole, lambda: bright_part, {"top": 1})
    with pytest.raises(KeyboardInterrupt):
        write_proposals(images, resumed, lambda: Interrupted(bright_part, 1), {"top": 1})
    with (tmp_path / "resumed.json.partial").open("a") as journal:
        journal.write('{"file_name": "b/a')
    assert write_proposals(images, resumed, lambda: Interrupted(bright_part, 2), {"top": 1}) == 2
    assert write_proposals(images, resumed, None, {"top": 1}) == 0
    assert read_json(resumed) == read_json(whole)
    coco = COCO(resumed)
    assert [(item["bbox"], coco.annToMask(item).sum()) for item in coco.anns.values()] == [
        ([10, 8, 20, 14], 280)
    ] * 3
    with pytest.raises(InputError, match="top was 1 and is now 2"):
        write_proposals(images, resumed, None, {"top": 2})


def test_proposals_never_replace_another_file(images, tmp_path):
    (tmp_path / "labels.json").write_text("{}")
    with pytest.raises(InputError, match=r"not a shapefirst\.proposals file"):
        write_proposals(images, tmp_path / "labels.json", lambda: bright_part, {})


def test_cuts_find_planted_objects():
    labels = torch.zeros(12, 12, dtype=torch.int64)
    labels[2:5, 2:6], labels[7:11, 6:10] = 1, 2
    features = torch.eye(16)[labels] + 0.01 * torch.randn(12, 12, 16)
    found = [mask for mask, _ in cut_objects(features, cuts=2)]
    for label in (1, 2):
        assert any(np.array_equal(mask, labels == label) for mask in found)


def test_masks_move_onto_colour_edges():
    image = (torch.arange(32) >= 18).float().expand(3, 32, 32)
    mask = (torch.arange(32) >= 15).float().expand(1, 32, 32)
    assert torch.equal(snap_to_colours(mask, image) > 0.5, image[:1] > 0)


def test_zoedepth_view_follows_a_real_sensor(data):
    pytest.importorskip("transformers")
    colour, sensor = (sorted((data / "rgbd/tum_fr1_rpy" / kind).iterdir())[0] for kind in ("rgb", "depth"))
    view = np.asarray(depth_view("Intel/zoedepth-nyu-kitti", "gray")(read_image(colour)))[..., 0]
    depth = np.asarray(Image.open(sensor))
    assert spearmanr(view[depth > 0], depth[depth > 0])[0] > 0.8


def test_stylised_views_over_two_ranks_keep_outlines_and_lose_colours(scenes, tmp_path):
    arguments = "views", scenes / "train", "--kind", "style", "--out", tmp_path / "style"
    assert "4 new style views" in run(
        "torchrun", "--standalone", "--nproc-per-node", 2, "-m", "vclr", *arguments
    )
    coco, turns = COCO(scenes / "train.json"), []
    for image in coco.imgs.values():
        natural, view = (
            read_image(folder / image["file_name"]) for folder in (scenes / "train", tmp_path / "style")
        )
        assert np.abs(np.asarray(style_view(natural), float) - view).max() <= 1  # whichever rank made it
        masks, view = (
            [coco.annToMask(item) > 0 for item in coco.imgToAnns[image["id"]]],
            np.asarray(view, float),
        )
        change = np.hypot(*np.gradient(view, axis=(0, 1))).sum(2)
        outline = np.any([binary_dilation(mask) & ~binary_erosion(mask) for mask in masks], 0)
        assert change[outline].mean() > 2 * change[~outline].mean()
        turns.append(view[masks[0]].mean(0))  # the red metal object
    assert np.std(turns, 0).mean() > 25


def test_paintings_lend_their_colours(images, tmp_path):
    write_image(tmp_path / "blue.png", Image.new("RGB", (9, 9), (40, 60, 200)))
    view = style_view(read_image(images / "a.jpg"), [tmp_path / "blue.png"])
    assert np.asarray(view).mean((0, 1)) == pytest.approx([40, 60, 200], abs=12)


def test_journals_of_more_ranks_than_now_are_taken_up(images, tmp_path):
    out = tmp_path / "p[1].json"
    with pytest.raises(KeyboardInterrupt):
        write_proposals(images, out, lambda: Interrupted(bright_part, 2), {})
    (tmp_path / "p[1].json.partial").rename(tmp_path / "p[1].json.partial.3")
    assert write_proposals(images, out, lambda: Interrupted(bright_part, 1), {}) == 1
    assert len(read_json(out)["annotations"]) == 3 and not list(tmp_path.glob("*partial*"))
