import pytest

from envs.create import conda_specs, package_manager


def program(folder, name, status=0):
    (folder / name).write_text(f"#!/bin/sh\nexit {status}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(("status", "build"), [(0, "cuda"), (9, "cpu"), (None, "cpu")])
def test_a_working_gpu_asks_for_cuda_builds(tmp_path, monkeypatch, status, build):
    monkeypatch.setenv("PATH", str(tmp_path))
    if status is not None:
        program(tmp_path, "nvidia-smi", status)
    assert {f"pytorch=2.10.0={build}*", f"mmcv=2.2.0={build}*"} < set(conda_specs("main"))
    assert {f"pytorch=2.10.0={build}*", f"detectron2=0.6={build}*"} < set(conda_specs("detectron2"))


def test_a_package_manager_on_the_path_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    program(tmp_path, "conda")
    assert package_manager() == str(tmp_path / "conda")
