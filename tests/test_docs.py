import re
from pathlib import Path

import pytest

from benchmarks.stand_ins import write_photos
from shapefirst.files import write_json
from tests.dino.conftest import write_classes
from tests.dino.layouts import write_depths, write_segments, write_video
from tests.helpers import ROOT, command, contents, snippet

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_ops_example_runs():
    names = {}
    exec(snippet("ops.md", "# The ops"), names)
    assert (names["queries"] >= 0).sum(1).tolist() == [20, 3] * 7


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_shares_of_target_sizes(scenes, monkeypatch):
    monkeypatch.chdir(scenes)
    names = {}
    exec(snippet("vclr-data.md", "## The sizes of the targets"), names)
    assert [share.tolist() for share in names["shares"]] == [[1, 0, 0]] * 2
    assert len(names["both"]) == len(names["truth"]) + 4


def shown_commands():
    """Our commands in the manual's shell blocks. One that `torchrun` starts runs here as a single rank."""
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    ]
    text = re.sub(r" *\\\n *", " ", "".join(blocks)).replace("torchrun --nproc-per-node 8 -m vclr", "vclr")
    lines = re.findall(r"^(?:vclr|dino-trainer|depth-mdm|dinov2-boundary (?!dinov2))[^#\n]*", text, re.M)
    return sorted({line.strip() for line in lines})


# What makes a command short, and what stands in for a model that is large or cannot be downloaded.
SHORT = "optim.epochs=1 train.OFFICIAL_EPOCH_LENGTH=1 train.batch_size_per_gpu=1 student.depth=1"
ADDED = {
    "vclr views data/coco/train2017 --out data/vclr/depth": "--kind edge",
    "vclr propose": "--size 96",
    "vclr robustness": "--limit 1",
    "dino-trainer train": SHORT,
    "depth/finetune.yaml": "mdm.pretrained=depth_run mdm.grid=[2,2] student.arch=vit_tiny",
    "dino-trainer curate": "--weights run --min-seeds 1",
    "eval depth": "--steps 2 --width 64",
    "eval segmentation": "--steps 2 --width 64",
    "eval linear": "--epochs 1",
}
STAND_INS = {
    "run": "outputs/small",
    "depth_run": "outputs/mdm robbyant/lingbot-depth-pretrain-vitl-14-v0.5",
    "detrex.pth": "work_dirs/small/iter_600.pth $WEIGHTS",
    "vclr.safetensors": "baseline.safetensors",
    "scenes/val": "data/coco/train2017 photos more_photos val2017 left right",
    "scenes/val.json": "instances_val2017.json",
    "frames": "captures clean_frames",
    "frames/rgb/0.png": "rgb.png photo.jpg",
    "frames/depth/0.png": "depth.png",
    "frames/intrinsics.txt": "camera.txt",
    "classes": "imagenet/train imagenet/val nyu imagenet_val",
}


@pytest.fixture(scope="module")
def desk(stored, every_dataset, tmp_path_factory):
    """A folder with the files that the manual speaks of."""
    root = tmp_path_factory.mktemp("manual")
    for path in stored.iterdir():
        if path.name != "frames":
            (root / path.name).symlink_to(path)
    write_classes(root / "classes", 2)
    write_photos(root / "web", 12, (64, 48))
    write_photos(root / "frames", 2, (640, 480))
    write_depths(root / "NYU", "nyu")
    write_segments(root / "ADEChallengeData2016", "ade20k")
    write_video(root / "DAVIS", "480p/clip", 0)
    write_json(root / "found/results.json", [])
    (root / "lvis_v1_val.json").symlink_to(Path(every_dataset["LVIS_ROOT"], "lvis_v1_val.json"))
    for source, names in STAND_INS.items():
        for name in names.split():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to((root if source == "classes" else stored) / source)
    return root


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("line", shown_commands())
def test_the_manuals_commands_run(desk, line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(desk)
    words = " ".join([line, *(more for part, more in ADDED.items() if part in line)]).split()
    for place, word in enumerate(words):
        if word in ("--out", "--output-dir", "--overlays"):
            words[place + 1] = tmp_path / words[place + 1]
    command(*words)
    assert contents(tmp_path) or capsys.readouterr().out


def test_the_files_and_tests_that_the_manual_names_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = re.findall(
        r"(?<![\w/])((?:configs|tests|vclr|dino_trainer|shared_ops|plugins|benchmarks)/[\w/]+\.(?:py|yaml))(?:::(\w+))?",
        text,
    )
    assert len(named) > 50
    assert [name for name in named if f"{name[1]}" not in (ROOT / name[0]).read_text(encoding="utf-8")] == []
