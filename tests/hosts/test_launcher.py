"""The training loop and the k-NN tool of the DINOv2 checkout that DINOV2_ROOT names."""

import json
import math
import shutil

import pytest
import torch

from dinov2_boundary.lines import LineFinder
from shapefirst.images import read_image
from tests.dino.conftest import write_classes
from tests.helpers import TWO_RANKS, run
from tests.hosts.checkouts import root_of

pytestmark = pytest.mark.hosts

CONFIG = """
plugins: [dinov2_boundary]
boundary: {head_dim: 16, head_hidden_dim: 32, min_segments: 1, max_false_alarms: 1000}
dino: {head_n_prototypes: 64, head_hidden_dim: 32}
ibot: {head_n_prototypes: 64, head_hidden_dim: 32}
train: {batch_size_per_gpu: 2, num_workers: 1, OFFICIAL_EPOCH_LENGTH: 2}
student: {arch: vit_small, block_chunks: 4, layerscale: 0.1}
teacher: {warmup_teacher_temp_epochs: 1}
optim: {epochs: 3, warmup_epochs: 1}
crops: {global_crops_size: 64, local_crops_size: 32, local_crops_number: 2}
"""


@pytest.fixture
def train(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    options = "--config-file", tmp_path / "config.yaml", "--output-dir", tmp_path / "out"
    return "train", *options, f"train.dataset_path={write_classes(tmp_path / 'images', 3)}"


def test_it_trains_resumes_and_its_knn_reads_the_result(train, tmp_path):
    root, out = root_of("DINOV2_ROOT"), tmp_path / "out"
    sinkhorn = "train.centering=sinkhorn_knopp", "ibot.separate_head=true"
    run("torchrun", *TWO_RANKS, "-m", "dinov2_boundary", "dinov2", root, *train, *sinkhorn)
    first = json.loads((out / "training_metrics.json").read_text().splitlines()[0])
    assert first["boundary_loss"] == pytest.approx(4 * math.log(32), rel=0.05)
    assert first["segments_per_image"] > 0
    before = torch.load(out / "model_final.pth")["model"]

    printed = run("dinov2-boundary", "dinov2", root, *train, *sinkhorn, "optim.epochs=4")
    assert "Starting training from iteration 6" in printed
    after = torch.load(out / "model_final.pth")
    assert after["optimizer"]["state"][0]["step"] == 8
    for name in (
        "student.boundary_head.mlp.0.weight",
        "teacher.boundary_head.mlp.0.weight",
        "boundary_branch.center.value",
    ):
        assert not torch.equal(after["model"][name], before[name])

    export, images = out / "eval/training_7", tmp_path / "images"
    options = "--config-file", out / "config.yaml", "--pretrained-weights", export / "teacher_checkpoint.pth"
    data = "--train-dataset", images, "--val-dataset", images, "--nb_knn", 1
    printed = run("dinov2-boundary", "dinov2", root, "knn", *options, *data, "--output-dir", tmp_path / "knn")
    assert "missing_keys=[]" in printed
    assert (
        json.loads((tmp_path / "knn/results_eval_knn.json").read_text().splitlines()[0]).popitem()[1] == 100
    )
    assert LineFinder(96, export)(read_image(images / "0/0.png")).counts > 0


def test_a_checkout_that_it_does_not_fit_is_refused(train, tmp_path):
    changed = (
        shutil.copytree(root_of("DINOV2_ROOT") / "dinov2", tmp_path / "fork/dinov2")
        / "train/ssl_meta_arch.py"
    )
    changed.write_text(changed.read_text().replace("masks_weight", "weights"))
    assert 'lacks "masks_weight"' in run("dinov2-boundary", "dinov2", tmp_path / "fork", *train, fails=True)
