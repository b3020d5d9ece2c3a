"""Create `.envs/NAME` from `envs/NAME`, with the project installed: `python3 envs/create.py NAME`."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVS = ROOT / ".envs"

GET_MICROMAMBA = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main():
    records = await solve(["conda-forge"], ["micromamba"], virtual_packages=VirtualPackage.detect())
    await install(records, sys.argv[1], show_progress=False)

asyncio.run(main())
os._exit(0)  # rattler's worker threads can crash an ordinary exit
"""


def run(*command: str | Path) -> None:
    """Run `command`, and stop with a message if it fails."""
    if status := subprocess.run(command, check=False).returncode:
        sys.exit(f"error: {command[0]} ended with status {status}; its own message is above")


def package_manager() -> str:
    """micromamba, mamba or conda from the PATH, or else a micromamba of our own."""
    for name in ("micromamba", "mamba", "conda"):
        if found := shutil.which(name):
            return found
    own = ENVS / "micromamba" / "bin" / "micromamba"
    if not own.exists():
        venv.create(ENVS / "bootstrap", clear=True, with_pip=True)
        python = ENVS / "bootstrap" / "bin" / "python"
        run(python, "-m", "pip", "install", "--quiet", "py-rattler<1")
        run(python, "-c", GET_MICROMAMBA, ENVS / "micromamba")
        shutil.rmtree(ENVS / "bootstrap")
    os.environ["MAMBA_ROOT_PREFIX"] = str(ENVS / "micromamba" / "root")  # where its package cache goes
    return str(own)


def conda_specs(name: str) -> list[str]:
    """The environment's conda packages, as CUDA builds if this machine has an NVIDIA GPU."""
    smi = shutil.which("nvidia-smi")
    has_gpu = (
        smi is not None and subprocess.run([smi, "-L"], capture_output=True, check=False).returncode == 0
    )
    lines = (ROOT / "envs" / name / "conda.txt").read_text().splitlines()
    return [
        line.format(build="cuda" if has_gpu else "cpu") for line in lines if line and not line.startswith("#")
    ]


def admit_mmcv_2_2(prefix: Path) -> None:
    """mmdet 3.3.0 works with mmcv 2.2.0, the only one built for torch 2.10, but refuses it on import."""
    (path,) = {found.resolve() for found in prefix.glob("lib/python3.*/site-packages/mmdet/__init__.py")}
    source, limit = path.read_text(), "mmcv_maximum_version = '2.2.0'"
    if limit not in source:
        sys.exit(f"error: {path} does not hold {limit}")
    path.unlink()  # it is a hard link into the package cache, which other environments share
    path.write_text(source.replace(limit, "mmcv_maximum_version = '2.3.0'"))


def main(name: str) -> None:
    prefix, manager = ENVS / name, package_manager()
    print(f"creating {prefix}", flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ("--override-channels", "--channel", "conda-forge")
    run(manager, "create", "--yes", "--quiet", "--prefix", prefix, *channel, *conda_specs(name))
    if name == "main":
        admit_mmcv_2_2(prefix)
    pip = (prefix / "bin" / "python", "-s", "-m", "pip", "install", "--quiet", "--root-user-action=ignore")
    run(*pip, "--requirement", ROOT / "envs" / name / "pip.txt", "--editable", ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
