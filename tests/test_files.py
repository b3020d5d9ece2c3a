from contextlib import suppress

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from shapefirst.ema import ema_update, frozen_copy
from shapefirst.errors import InputError
from shapefirst.files import read_json, replacing
from shapefirst.images import find_images, read_image
from shapefirst.journal import work_through
from shapefirst.weights import load_weights, save_weights


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as draft:
        draft.write_text("ne")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]


def test_json_may_have_a_byte_order_mark(tmp_path):
    (tmp_path / "a.json").write_text('{"é": 1}', encoding="utf-8-sig")
    assert read_json(tmp_path / "a.json") == {"é": 1}


def test_images_are_found_at_any_depth_without_hidden_files(tmp_path):
    for name in ("b/x.JPG", "a/x.JPG", "é y.webp", "._x.jpg", ".cache/z.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_images([tmp_path])) == ["a/x.JPG", "b/x.JPG", "é y.webp"]
    with pytest.raises(InputError, match="share a name"):
        find_images([tmp_path / "a", tmp_path / "b"])
    with pytest.raises(InputError, match=r"cannot read the image .*x\.JPG"):
        read_image(tmp_path / "a/x.JPG")


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I;16"])
def test_every_mode_reads_as_the_same_rgb(tmp_path, mode):
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    image = Image.fromarray(grey * np.uint16(257)) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    image.save(tmp_path / "a.tiff")
    assert np.array_equal(read_image(tmp_path / "a.tiff"), np.dstack([grey] * 3))


def test_weights_carry_their_config_kind_and_version(tmp_path):
    path, tensor = tmp_path / "w.safetensors", torch.randn(2, 3)
    save_weights(path, "first", {"depth": 2}, {"a": tensor, "same": tensor})
    config, tensors = load_weights(path, "first")
    assert config == {"depth": 2}
    assert torch.equal(tensors["same"], tensor)
    with pytest.raises(InputError, match="holds first weights, not second"):
        load_weights(path, "second")
    save_file(tensors, path, {"format": "shapefirst.weights", "version": "2"})
    with pytest.raises(InputError, match="upgrade shapefirst"):
        load_weights(path, "first")


def test_ema_averages_parameters_and_buffers_and_copies_counters():
    student = torch.nn.BatchNorm1d(1)
    teacher = frozen_copy(student)
    student.weight.data.fill_(5)
    student(torch.tensor([[9.0], [11.0]]))
    ema_update(teacher, student, 0.75)
    assert (teacher.weight.item(), teacher.running_mean.item(), teacher.num_batches_tracked) == (2, 0.25, 1)


def test_a_journal_skips_finished_items_unless_their_files_are_gone(tmp_path):
    done, files = [], [tmp_path / name for name in "abc"]

    def attempt(failing=None):
        def work(path):
            if path == failing:
                raise KeyboardInterrupt
            path.touch()
            done.append(path.name)

        with suppress(KeyboardInterrupt):
            work_through(files, work, tmp_path, None, [[path] for path in files], overwrite=False)

    attempt(files[1])
    attempt(files[2])
    files[0].unlink()
    attempt()
    assert done == list("ababc") and sorted(tmp_path.iterdir()) == files
    with pytest.raises(InputError, match="--overwrite"):
        attempt()
