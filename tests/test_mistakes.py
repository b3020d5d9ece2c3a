"""A user's mistake ends with a message, and changes no file."""

import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from shapefirst.errors import InputError
from shapefirst.files import read_json
from shapefirst.versions import require
from tests.helpers import command, contents, refused, run

TRAIN = "dino-trainer train --config-file tiny_boundary.yaml --output-dir new train.dataset_path=scenes/val"
SEGMENT, LINES = "vclr segment scenes/val --out new", "dinov2-boundary lines scenes/val"
COMPLETE = "depth-mdm complete --rgb frames/rgb/0.png --weights depth_run"
MISTAKES = {
    # Files of the wrong kind.
    "vclr evaluate text scenes/val.json": "text is not valid JSON",
    "vclr evaluate list.json list.json": "not a COCO instance file",
    "vclr evaluate scenes/val.json scenes/val.json": "annotations come first",
    "vclr evaluate scenes/val.json numbers.json": "holds no COCO results",
    "vclr evaluate scenes/val.json absent.json": "absent.json",
    "vclr import-proposals numbers.json --annotations scenes/val.json --out new.json": "no COCO results",
    "vclr propose scenes/val --out scenes/val.json": "not a shapefirst.proposals file",
    "vclr propose scenes/val --out new.json --weights text": "not a whole PyTorch checkpoint",
    f"{SEGMENT} --weights run/eval/training_0/teacher.safetensors": "holds dino-teacher weights",
    f"{SEGMENT} --weights torn.safetensors": "not a safetensors file",
    f"{LINES} --out new.json --weights vclr.safetensors": "holds vclr weights",
    f"{LINES} --out new.json --weights depth_run": "no boundary head|nothing in",
    f"{COMPLETE} --out new.png --depth frames/rgb/0.png": "8-bit or colourised",
    f"{COMPLETE} --out new.png --depth text": "cannot read the depth",
    f"{COMPLETE} --out new.png --intrinsics torn.safetensors": "camera matrix",
    "depth-mdm complete frames --out new --weights run": "is no depth model",
    "depth-mdm evaluate numbers.json --weights depth_run": "must be a list of objects",
    "depth-mdm evaluate index.json --weights depth_run": "cannot have 'mm' as its depth_units",
    "depth-mdm stereo scenes/val frames --focal 9 --baseline 1 --out new": "cannot read the image",
    "dino-trainer eval depth frames --layout nyu --weights run": "nyu_train.txt",
    "dino-trainer eval segmentation frames --layout voc --weights run": "train.txt",
    "dino-trainer eval video frames --weights run": "JPEGImages|Annotations",
    "dino-trainer pack bad_shards --out new": "is damaged",
    "dinov2-boundary dinov2 frames train": "no checkout",
    # In evaluation a corrupt image is an error.
    "vclr segment torn --weights vclr.safetensors --out new": "cannot read the image .*0.png",
    "dino-trainer eval knn --weights run --train torn --val torn": "cannot read the image a/0.png",
    # Values and keys.
    f"{TRAIN} optim.epoch=3": "did you mean optim.epochs",
    f"{TRAIN} boundry.tau=3": "did you mean boundary.tau",
    f"{TRAIN} optim=3": "optim is not a known key",
    f"{TRAIN} optim.epochs=[": "cannot read the config",
    f"{TRAIN} optim.epochs=${{absent}}": "cannot read the config",
    f"{TRAIN} crops.global_crops_scale=[1,0.5]": "the least first",
    f"{TRAIN} plugins=[json]": "not a module with a register",
    "dino-trainer train --config-file tiny_boundry.yaml": "did you mean dino/tiny_boundary.yaml",
    "dino-trainer train --config-file numbers.json": "must hold keys and values",
    "dino-trainer train --config-file text": "mistakes|keys and values",
    "dino-trainer train --config-file torn.safetensors": "cannot read the config",
    "dino-trainer train --config-file run/config.yaml student.depth=2": "student.depth was 1 and is now 2",
    "vclr evaluate scenes/val.json list.json --max-dets 0": "positive",
    "vclr robustness scenes/val.json scenes/val --weights vclr.safetensors --out new --noise -1": "0 or more",
    "vclr views scenes/val --out new --colormap none": "colour map",
    f"{LINES} --out new.json --corners harris": "must be one of",
    # Limits.
    f"{SEGMENT} --weights vclr.safetensors --size 800,90000": "4,096 at most",
    "vclr segment huge.png --weights vclr.safetensors --out new": "exceeds limit of 178956970 pixels",
    f"{TRAIN} crops.global_crops_size=160000": "4096 at most",
    "dino-trainer train --config-file depth/tiny.yaml --output-dir new mdm.grid=[900,900]": "16,384 at most",
    f"{COMPLETE} --out new.png --tokens 99999": "between 1 and 16384",
    # Inputs are never replaced, and other output only on request.
    "vclr export vclr.safetensors --out vclr.safetensors --overwrite": "is an input",
    "vclr import-proposals proposals.json --out proposals.json --overwrite": "is an input",
    "vclr split known.json --known voc --out . --overwrite": "is an input",
    "vclr views scenes/val --kind edge --out scenes/val": "inside the image folder",
    "vclr views scenes/val --kind style --out views": "kind was 'edge'",
    "vclr views scenes/val --kind edge --out frames": "did not write",
    "vclr robustness scenes/val.json scenes/val --weights vclr.safetensors --out robust": "--overwrite",
    f"{LINES} --out proposals.json": "--overwrite",
    "dinov2-boundary sample frames/rgb/0.png --out frames/rgb/0.png --overwrite": "is an input",
    f"{COMPLETE} --depth frames/depth/0.png --out frames/depth/0.png --overwrite": "is an input",
    "depth-mdm simulate frames --out frames --overwrite": "is an input",
    "dino-trainer pack shards --out shards --overwrite": "is an input",
    "dino-trainer pack frames --out shards": "--overwrite",
    "dino-trainer train --config-file run/config.yaml --no-resume": "would replace",
    f"{LINES} --out text/new.json": "text",
}


@pytest.fixture(scope="module")
def desk(stored, tmp_path_factory):
    root = tmp_path_factory.mktemp("mistakes") / "desk"
    shutil.copytree(stored, root, ignore=shutil.ignore_patterns("detrex.pth", "mmdet.*", "sharded_run"))
    shutil.copytree(root / "shards", root / "bad_shards")
    (root / "torn/a").mkdir(parents=True)
    files = {"text": b"hello", "list.json": b"[]", "numbers.json": b"[1, 2]", "known.json": b"{}"}
    files["index.json"] = b'[{"rgb": "frames/rgb/0.png", "depth": null, "depth_units_per_metre": "mm"}]'
    files["bad_shards/shards.json"] = b'{"format": "shapefirst.shards", "version": 1}'
    files["torn.safetensors"] = (root / "vclr.safetensors").read_bytes()[:90_000]
    files["torn/a/0.png"] = (root / "frames/rgb/0.png").read_bytes()[:200]
    for name, content in files.items():
        (root / name).write_bytes(content)
    Image.new("1", (14_000, 14_000)).save(root / "huge.png")
    return root


def state(root):
    return {
        path: path.stat().st_mtime_ns
        for path in root.rglob("*.*")
        if path.is_file() and not {"new", "logs"} & {*path.parts}
    }


@pytest.mark.parametrize("line", MISTAKES)
@pytest.mark.timeout(60)
def test_a_mistake_is_named_and_loses_nothing(desk, line, monkeypatch):
    monkeypatch.chdir(desk)
    shutil.rmtree("new", ignore_errors=True)
    before = state(desk)
    refused(MISTAKES[line], *line.split())
    assert state(desk) == before


@pytest.mark.parametrize(
    ("absent", "statement", "message"),
    [
        ("mmcv", "import mmdet_vclr", r"pip install 'shapefirst[mmdet]'"),
        ("detectron2", "import detrex_vclr", "needs detectron2 0.6"),
    ],
)
def test_a_plugin_without_its_host_says_what_to_install(absent, statement, message):
    program = (
        f"import sys; sys.modules[{absent!r}] = None\ntry: {statement}\nexcept ImportError as e: print(e)"
    )
    assert message in run("python", "-c", program)


@pytest.mark.parametrize(
    ("absent", "module", "line", "extra"),
    [
        ("cv2", "depth_mdm.stereo depth_mdm.training_data", "depth-mdm simulate frames --out new", "opencv"),
        ("faiss", "dino_trainer.curation.retrieval", "dino-trainer curate frames --out new", "curate"),
        ("transformers", "", "vclr views scenes/val --out new", "depth-views"),
    ],
)
def test_a_command_without_its_extra_says_what_to_install(desk, absent, module, line, extra, monkeypatch):
    monkeypatch.chdir(desk)
    shutil.rmtree("new", ignore_errors=True)
    monkeypatch.setitem(sys.modules, absent, None)
    for name in module.split():
        monkeypatch.delitem(sys.modules, name, raising=False)
    refused(rf"pip install 'shapefirst\[{extra}\]'", *line.split())


def test_a_library_that_is_too_old_is_named():
    require({"torch": "2.1", "absent": "1"})
    with pytest.raises(InputError, match=r"does not run on torch 2\..*pip install 'torch>=2\.99'"):
        require({"torch": "2.99"})


def test_photos_as_people_have_them_give_the_clean_ones_result(tmp_path):
    grey = np.full((48, 64), 40, np.uint8)
    grey[8:40, 16:48] = 200  # whole blocks of JPEG, which it stores exactly
    clean, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    files = {
        "clean.png": (clean.convert("RGB"), {}),
        "a/IMG.JPG": (clean, {"quality": 100}),
        "b/c/IMG.jpeg": (clean.convert("CMYK"), {"quality": 100}),
        "turned é.jpg": (clean.rotate(90, expand=True), {"quality": 100, "exif": exif}),
        "web.webp": (clean.convert("RGBA"), {"lossless": True}),
        "palette.png": (clean.convert("P"), {"transparency": bytes([255] * 255 + [128])}),
        "deep.png": (Image.fromarray(grey * np.uint16(257)), {}),
    }
    for name, (image, options) in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "in" / name, **options)
    for name in (".DS_Store", "._clean.png", "a/Thumbs.db"):
        (tmp_path / "in" / name).write_bytes(b"\0\5\26\7")
    command("dinov2-boundary", "lines", tmp_path / "in", "--out", tmp_path / "lines.json")
    records = {record.pop("file_name"): record for record in read_json(tmp_path / "lines.json")}
    assert records["clean.png"]["lines"] and records == dict.fromkeys(files, records["clean.png"])
    command("vclr", "views", tmp_path / "in", "--kind", "edge", "--out", tmp_path / "views")
    views = [content for path, content in contents(tmp_path / "views").items() if path.suffix == ".png"]
    assert len(views) == len(files) and len(set(views)) == 1
