import json
import shutil

import numpy as np
import pytest
from PIL import Image

from depth_mdm.completer import Completer, Completion
from depth_mdm.evaluation import evaluate
from depth_mdm.frames import find_frames
from depth_mdm.outputs import back_project
from depth_mdm.stereo import sensor_depth, speckle_pair
from shapefirst.depth import as_depth, read_depth, read_values, write_depth
from shapefirst.errors import InputError
from shapefirst.files import write_json
from shapefirst.images import write_image
from tests.helpers import run, snippet


def test_every_way_to_store_depth_gives_the_same_metres(tmp_path):
    metres = np.float32([[1.0, 2.5, 0], [0.4, 0, 13]])
    Image.fromarray(np.uint16([[1000, 2500, 0], [400, 65535, 13000]])).save(tmp_path / "mm.png")
    Image.fromarray((metres * 5000).astype(np.uint16)).save(tmp_path / "tum.png")
    np.save(tmp_path / "m.npy", np.array([[1, 2.5, np.nan], [0.4, np.inf, 13]])[..., None])
    Image.fromarray(metres).save(tmp_path / "m.tiff")
    for name, units in (("mm.png", None), ("tum.png", 5000), ("m.npy", None), ("m.tiff", None)):
        np.testing.assert_allclose(read_depth(tmp_path / name, units), (metres, metres > 0), rtol=1e-6)
    assert write_depth(tmp_path / "out.png", as_depth(metres), 10_000) == 1
    assert read_values(tmp_path / "out.png").tolist() == [[10000, 25000, 0], [4000, 0, 65534]]


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_a_picture_of_depth_is_refused_by_name(mode, tmp_path):
    Image.new(mode, (4, 4)).save(tmp_path / "pretty.png")
    with pytest.raises(InputError, match=r"pretty\.png is an 8-bit or colourised picture"):
        read_depth(tmp_path / "pretty.png")


def test_float_millimetres_are_not_taken_for_metres():
    with pytest.raises(InputError, match="median of 1500 metres; state its units"):
        as_depth(np.full((2, 2), 1500.0))


def test_folders_and_an_index_name_the_same_frames(frames, tmp_path):
    first = find_frames(frames)[0]
    (capture := tmp_path / "captures/küche 1").mkdir(parents=True)
    for source, name in ((first.rgb, "rgb.png"), (first.depth, "raw_depth.png")):
        shutil.copy(source, capture / name)
    (capture / "intrinsics.txt").write_text("\ufeff100 0 48\n0 110 47\n0 0 1\n")
    entry = dict(
        rgb="captures/küche 1/rgb.png", depth="captures/küche 1/raw_depth.png", fx=100, fy=110, cx=48, cy=47
    )
    write_json(tmp_path / "index.json", [entry | {"depth_units_per_metre": 2000}])
    (laid_out,), (indexed,) = find_frames(tmp_path / "captures"), find_frames(tmp_path, 7)
    assert (laid_out.name, laid_out.intrinsics, indexed.intrinsics) == ("küche 1", *[(100, 110, 48, 47)] * 2)
    np.testing.assert_allclose(laid_out.read()[1].metres, 2 * indexed.read()[1].metres)
    (capture / "raw_depth.png").unlink()
    for path, message in ((tmp_path, "which does not exist"), (capture, "has no depth file")):
        with pytest.raises(InputError, match=message):
            find_frames(path)


def test_the_api_is_dense_takes_no_depth_and_names_both_sizes(weights, frames):
    complete, (image, depth, _) = Completer(weights), find_frames(frames)[0].read()
    holed = np.where(np.arange(96) % 9 < 4, np.nan, depth.metres)
    for given in (holed, None, np.zeros((96, 96), np.uint16)):
        metres, valid = complete(np.array(image), given)
        assert metres.shape == valid.shape == (96, 96) and np.isfinite(metres).all() and metres.min() > 0
    assert np.median(abs(complete(image, holed).metres / depth.metres - 1)) < 0.05
    np.testing.assert_allclose(
        Completer(weights, half=True)(image, holed).metres, complete(image, holed).metres, rtol=2e-3
    )
    with pytest.raises(InputError, match="the depth is 96×50 and the image is 96×96"):
        complete(image, holed[:50])


def test_the_command_keeps_the_units_and_writes_a_cloud(weights, frames, tmp_path):
    frame, out = find_frames(frames)[0], tmp_path / "dense.png"
    image, depth, _ = frame.read()
    depth.valid[30:60] = False
    write_depth(tmp_path / "raw.png", depth, 2500)
    command = (
        "depth-mdm",
        "complete",
        "--rgb",
        frame.rgb,
        "--depth",
        tmp_path / "raw.png",
        "--weights",
        weights,
    )
    run(*command, "--depth-scale", 2500, "--intrinsics", frames / "intrinsics.txt", "--out", out)
    metres, valid = Completer(weights)(image, read_depth(tmp_path / "raw.png", 2500))
    np.testing.assert_allclose(read_values(out) / 2500, metres, atol=3e-4)
    assert np.array_equal(read_values(tmp_path / "dense.valid.png") > 0, valid)
    assert Image.open(tmp_path / "dense.picture.jpg").size == (3 * 96, 96)
    header, body = (tmp_path / "dense.ply").read_bytes().split(b"end_header\n")
    assert f"element vertex {valid.sum()}\n".encode() in header and valid.any()
    points = np.frombuffer(body, "3<f4,3u1")
    np.testing.assert_allclose(points["f0"], back_project(metres, frame.intrinsics)[valid], atol=1e-4)
    assert np.array_equal(points["f1"], np.asarray(image)[valid])
    assert "is an input" in run(*command, "--out", tmp_path / "raw.png", "--overwrite", fails=True)


def test_a_rendered_floor_back_projects_to_a_plane(frames):
    frame = find_frames(frames)[0]
    heights = back_project(frame.read()[1].metres, frame.intrinsics) @ [0, -8.5, -7] / np.hypot(8.5, 7) + 7
    assert abs(np.median(heights)) < 0.002 and heights.min() > -0.002


def test_the_regimes_hide_what_they_score(frames, tmp_path):
    shutil.copytree(shutil.copytree(frames, tmp_path / "gt") / "depth", tmp_path / "gt/depth_gt")
    frame, shown = find_frames(tmp_path / "gt")[0], []
    truth = frame.read()[2]
    write_depth(frame.depth, as_depth(truth.metres * (np.arange(96) < 48)))

    def complete(image, depth):
        shown.append(depth)
        return Completion(truth.metres + 0.25, depth.valid)

    results = evaluate(complete, [frame])
    assert 0.25 < shown[0].valid.mean() < 0.96 and [given.valid.sum() for given in shown[1:]] == [
        500,
        96 * 48,
    ]
    assert not any(given.metres[~given.valid].any() for given in shown)
    for parts in results.values():
        assert [parts["all"]["model"]["rmse"], parts["missing"]["model"]["mae"]] == pytest.approx([0.25] * 2)
        assert parts["missing"]["nearest"]["mae"] > parts["all"]["nearest"]["mae"] > 0
    assert list(results) == ["block", "sparse", "raw"] and "raw" not in evaluate(
        complete, find_frames(frames)[:1]
    )


def box_before_a_wall():
    metres = np.full((96, 160), 2.0)
    metres[24:72, 80:120] = 1.0
    return Image.new("RGB", (160, 96), "grey"), as_depth(metres)


def test_a_simulated_sensor_is_right_but_for_shadows_and_black_surfaces():
    image, clean = box_before_a_wall()
    image.paste("black", (20, 0, 60, 30))
    metres, valid = sensor_depth(image, clean, 400, 0.05, np.random.default_rng(0))
    assert valid[76:, 16:].mean() > 0.95 and np.median(abs(metres / clean.metres - 1)[valid]) < 0.02
    assert valid[30:66, 72:78].mean() < 0.2  # the right eye cannot see the 10 columns left of the box
    assert (valid & (abs(metres - 2) < 0.02))[:24, 26:54].mean() < 0.8


def test_the_commands_make_data_complete_a_folder_and_score_it(weights, frames, tmp_path):
    image, clean = box_before_a_wall()
    for side, view in zip(
        ("left", "right"), speckle_pair(image, clean, 400, 0.05, np.random.default_rng(0)), strict=True
    ):
        write_image(tmp_path / side / "a.png", Image.fromarray(view))
    run(
        "depth-mdm",
        "stereo",
        tmp_path / "left",
        tmp_path / "right",
        "--focal",
        400,
        "--baseline",
        0.05,
        "--out",
        tmp_path / "gt",
    )
    metres, valid = read_depth(tmp_path / "gt/a.png")
    assert valid.mean() > 0.8 and (abs(metres / clean.metres - 1)[valid] < 0.05).mean() > 0.97

    run("depth-mdm", "simulate", frames, "--baseline", 0.5, "--out", tmp_path / "sensor")
    _, sensor, truth = find_frames(tmp_path / "sensor")[0].read()
    assert (
        np.array_equal(truth.metres, find_frames(frames)[0].read()[1].metres)
        and 0.3 < sensor.valid.mean() < 1
    )
    run("depth-mdm", "complete", tmp_path / "sensor", "--weights", weights, "--out", tmp_path / "dense")
    assert sorted(path.name for path in (tmp_path / "dense").glob("*.ply")) == [
        f"{index}.ply" for index in range(4)
    ]
    printed = run("depth-mdm", "evaluate", tmp_path / "sensor", "--weights", weights)
    assert json.loads(printed.splitlines()[-1])["raw"]["all"]["frames"] == 4


def test_the_docs_example(weights, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source, name in ((frames / "rgb/0.png", "rgb.png"), (frames / "depth/0.png", "depth.png")):
        shutil.copy(source, name)
    shutil.copytree(weights, "outputs/mdm")
    exec(snippet("depth.md", "## Complete"), names := {})
    assert names["metres"].shape == (96, 96)


def test_real_captures_of_every_camera_complete(weights, data):
    complete = Completer(weights)
    for frame in {frame.name.split("/")[0]: frame for frame in find_frames(data / "rgbd")}.values():
        image, depth, _ = frame.read()
        assert 0.3 < np.median(complete(image, depth).metres) < 8, frame.name
