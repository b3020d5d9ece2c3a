"""The package as a user gets it, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT

LINES = (
    "dino-trainer train --config-file tiny_boundary.yaml --output-dir new train.dataset_path=scenes/val "
    "optim.epochs=1 train.OFFICIAL_EPOCH_LENGTH=1 train.batch_size_per_gpu=1",
    "dinov2-boundary lines scenes/val --weights new --out lines.json",
    "vclr segment scenes/val --weights vclr.safetensors --out found",
    "vclr evaluate scenes/val.json found/results.json",
    "depth-mdm complete --rgb frames/rgb/0.png --depth frames/depth/0.png --weights depth_run --out a.png",
)


def call(*arguments, cwd=None):
    environment = {
        key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "TRITON_INTERPRET")
    }
    result = subprocess.run(
        list(map(str, arguments)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The checkout's files, less those that git ignores."""
    root = tmp_path_factory.mktemp("source")
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, root, ignore=shutil.ignore_patterns(".*", *ignored), dirs_exist_ok=True)
    return root


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", folder, source)
    return next(folder.iterdir())


def test_the_wheel_holds_every_module_recipe_and_weight(wheel):
    places = {name: ROOT / name for name in ("shapefirst", "shared_ops", "vclr", "dino_trainer")}
    places |= {path.name: path for path in (ROOT / "plugins").iterdir()} | {
        "shapefirst/configs": ROOT / "configs"
    }
    expected = {
        f"{name}/{path.relative_to(folder)}"
        for name, folder in places.items()
        for path in folder.rglob("*")
        if path.suffix in (".py", ".yaml", ".safetensors")
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name} == expected


def test_no_requirement_can_replace_a_package_of_a_host(wheel):
    archive = zipfile.ZipFile(wheel)
    metadata = archive.read(next(name for name in archive.namelist() if name.endswith("METADATA"))).decode()
    assert re.findall(r"^Requires-Dist: (\S+[<>=][^;\n]+)$", metadata, re.MULTILINE) == ["typer>=0.12"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_pip_alone_gives_working_commands(origin, wheel, source, stored, tmp_path):
    if origin == "git":
        for arguments in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
            call("git", *arguments.split(), cwd=source)
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    programs, desk = tmp_path / "venv/bin", shutil.copytree(stored, tmp_path / "desk")
    call(
        programs / "pip", "install", "--no-compile", wheel if origin == "wheel" else f"git+{source.as_uri()}"
    )
    for line in LINES:
        call(programs / line.split()[0], *line.split()[1:], cwd=desk)
    assert (desk / "a.png").exists() and len(json.loads((desk / "lines.json").read_text())) == 2
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["main", "detectron2", "stock"])
def test_installing_into_a_hosts_environment_only_adds_packages(name, wheel, tmp_path):
    """The environment as conda made it: links to its packages, less those that pip added for us."""
    call(ROOT / ".envs" / name / "bin/python", "-m", "venv", "--without-pip", tmp_path)
    (theirs,), (ours,) = (
        root.glob("lib/python3.1[0-9]/site-packages") for root in (ROOT / ".envs" / name, tmp_path)
    )
    recorded = {
        file.split("site-packages/")[1].split("/")[0]
        for record in (ROOT / ".envs" / name / "conda-meta").glob("*.json")
        for file in json.loads(record.read_text())["files"]
        if "site-packages/" in file
    }
    for entry in recorded:
        (ours / entry).symlink_to(theirs / entry)
    pip = tmp_path / "bin/python", "-m", "pip"
    before = {
        package["name"].lower()
        for package in json.loads(call(*pip, "list", "--format", "json", cwd=tmp_path))
    }
    report = json.loads(call(*pip, "install", "--dry-run", "--quiet", "--report", "-", wheel, cwd=tmp_path))
    added = {package["metadata"]["name"].lower() for package in report["install"]}
    assert {"torch", "numpy"} < before and {"shapefirst", "timm"} < added and not added & before
