"""What users stored opens in this release, and no file can make a loader run code."""

import pickle
import re
import shutil

import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector

from depth_mdm.completer import Completer
from depth_mdm.frames import find_frames
from dino_trainer.checkpoints import Checkpoint, last_checkpoint
from dino_trainer.data.sources import open_source
from dino_trainer.pretrained import read_pretrained
from mmdet_vclr import load_detector
from shapefirst.files import check_header, format_header, read_json
from tests.helpers import ROOT, command, contents, refused
from vclr.data.annotations import read_training_set
from vclr.segmenter import Segmenter

PIXELS = torch.arange(3 * 32 * 32).view(3, 32, 32) % 251
PACKAGES = "shapefirst", "shared_ops", "vclr", "dino_trainer", "plugins", "configs"


def detector(name):
    return lambda root: Segmenter(root / name, "cpu").raw(PIXELS)[0].sort().values


def backbone(name):
    return lambda root: read_pretrained(str(root / name)).backbone()(PIXELS[None] / 255)[0].detach()


def completion(root):
    return torch.from_numpy(
        Completer(root / "depth_run", device="cpu")(*find_frames(root / "frames")[0].read()[:2])[0]
    )


OUTPUTS = {name: detector(name) for name in ("vclr.safetensors", "mmdet.safetensors", "detrex.pth")}
OUTPUTS |= {name: backbone(name) for name in ("run", "sharded_run")}
OUTPUTS |= {
    name: backbone(f"run/eval/training_0/{name}")
    for name in ("teacher.safetensors", "teacher_checkpoint.pth")
}
OUTPUTS["depth_run"] = completion


@pytest.fixture
def copied(stored, tmp_path, monkeypatch):
    shutil.copytree(
        stored, tmp_path / "copy", ignore=shutil.ignore_patterns("detrex.pth", "mmdet.safetensors")
    )
    monkeypatch.chdir(tmp_path / "copy")
    return tmp_path / "copy"


@pytest.mark.parametrize("name", OUTPUTS)
def test_stored_weights_compute_what_they_did(stored, name):
    expected = torch.tensor(read_json(stored / "expected.json")[name])
    torch.testing.assert_close(OUTPUTS[name](stored).flatten()[:24], expected, atol=1e-3, rtol=1e-3)


def test_the_stored_export_of_mmdetection_opens_there(stored):
    found = inference_detector(
        load_detector(stored / "mmdet.safetensors"), str(stored / "scenes/val/0000.png")
    )
    assert found.pred_instances.masks.shape[1:] == (48, 48)


@pytest.mark.parametrize("run", ["run", "sharded_run", "depth_run"])
def test_stored_runs_resume(copied, run):
    command("dino-trainer", "train", "--config-file", f"{run}/config.yaml", "optim.epochs=2")
    assert Checkpoint(last_checkpoint(copied / run)).read(["optimizer.0.step"])["optimizer.0.step"] == 2


def test_stored_data_opens_and_interrupted_work_goes_on(copied, capsys):
    command("vclr", "views", "scenes/val", "--kind", "edge", "--out", "views")
    options = "--weights", "vclr.safetensors", "--min-score", 0, "--top", 2
    command("vclr", "propose", "scenes/val", *options, "--out", "interrupted.json")
    assert capsys.readouterr().out.count("is complete: 0 new") == 2
    assert read_json(copied / "interrupted.json") == read_json(copied / "proposals.json")
    images = read_training_set(copied / "scenes/val.json", "none", copied / "proposals.json")
    assert all(image.proposals for image in images)

    command("dino-trainer", "pack", "scenes/val", "--out", "interrupted_shards")
    assert contents(copied / "interrupted_shards") == contents(copied / "shards")
    assert open_source("shards").content(1) == (copied / "scenes/val/0001.png").read_bytes()
    check_header(copied, read_json(copied / "robust/robustness.json"), format_header("robustness", 1))


def sources():
    return "".join(
        path.read_text(encoding="utf-8") for name in PACKAGES for path in (ROOT / name).rglob("*.py")
    )


def test_every_format_has_a_sample(stored):
    names = set(re.findall(r'format_header\("([\w-]+)", (\d+)\)', sources()))
    assert {version for _, version in names} == {"1"} and len(names) == 10
    samples = b"".join(path.read_bytes()[: 1 << 20] for path in stored.rglob("*") if path.is_file())
    assert [name for name, _ in names if f"shapefirst.{name}".encode() not in samples] == []


def test_safe_loading_is_never_switched_off():
    """The one exception hands torch an unpickler that builds tensors alone."""
    unsafe = re.findall(
        r".*(?:weights_only=False|allow_pickle|NO_WEIGHTS_ONLY|pickle\.loads?\(|safe_globals).*", sources()
    )
    assert len(unsafe) == 1 and "pickle_module=reader" in unsafe[0]


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize("save", [torch.save, pickle.dump])
def test_no_loader_runs_what_a_file_names(copied, save):
    for path in (
        copied / "trap.pth",
        last_checkpoint(copied / "run"),
        copied / "sharded_run/ckpt/0/.metadata",
    ):
        with path.open("wb") as file:
            save({"model": Trap(), "teacher": Trap(), "state_dict": Trap()}, file)
    np.save("trap.npy", np.array([Trap()]))
    rgb = "--rgb", "frames/rgb/0.png", "--out", "out.png"
    for arguments in (
        ("vclr", "export", "trap.pth", "--out", "out.safetensors"),
        ("dino-trainer", "export", "trap.pth", "--out", "out"),
        ("dino-trainer", "train", "--config-file", "run/config.yaml"),
        ("dino-trainer", "train", "--config-file", "sharded_run/config.yaml"),
        ("depth-mdm", "complete", *rgb, "--weights", "trap.pth"),
        ("depth-mdm", "complete", *rgb, "--weights", "depth_run", "--depth", "trap.npy"),
    ):
        refused("^error: ", *arguments)
    assert not (copied / "sprung").exists()
