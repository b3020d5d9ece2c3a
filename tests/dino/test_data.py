"""Sources, the shuffle, packing and curation."""

import gzip
import io
import json
import pickle
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from scipy import stats

from dino_trainer.curation.embeddings import Embeddings
from dino_trainer.curation.retrieval import Pool
from dino_trainer.data.batches import MultiCropBatches
from dino_trainer.data.shuffle import shuffled
from dino_trainer.data.sources import open_source, read
from shapefirst.errors import InputError
from tests.dino.conftest import write_classes
from tests.helpers import TWO_RANKS, run


@pytest.mark.parametrize("size", [1, 2, 5, 64, 1001])
def test_the_shuffle_visits_each_image_once_an_epoch(size):
    epochs = [[shuffled(epoch * size + place, size, 0) for place in range(size)] for epoch in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(size))
    assert size < 5 or epochs[0] != epochs[1]


def test_the_shuffle_is_uniform_over_a_corpus_of_the_papers_size():
    drawn = np.array([shuffled(position, 161_000_000, 0) for position in range(2000)]) / 161e6
    assert stats.kstest(drawn, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.08


def test_shards_give_the_folders_batches_and_leave_out_a_broken_file(configure, tmp_path):
    config, folder, out = configure()[0], tmp_path / "images", tmp_path / "shards"
    (folder / "broken.jpg").write_bytes((folder / "0.jpg").read_bytes()[:700])
    command = "dino-trainer", "pack", folder, "--out", out, "--shard-megabytes", 0.008
    printed = run(*command)
    assert "left out: cannot read the image broken.jpg" in printed and "5 of 6 images" in printed
    (folder / "broken.jpg").unlink()
    files = sorted(out.glob("*.arrow"))
    table = pa.concat_tables(pa.ipc.open_file(file).read_all() for file in files).to_pydict()
    assert len(files) > 1 and table["image"] == [(folder / name).read_bytes() for name in table["name"]]

    shards, allocated = open_source(str(out)), pa.total_allocated_bytes()
    batch = MultiCropBatches(shards, config)[3]
    assert pa.total_allocated_bytes() <= allocated and len(pickle.dumps(shards)) < 2000
    torch.testing.assert_close(batch, MultiCropBatches(open_source(str(folder)), config)[3])
    assert [tuple(tensor.shape) for tensor in batch.values()] == [(4, 3, 64, 64), (4, 3, 32, 32), (4, 16)]
    assert "pass --overwrite" in run(*command, fails=True)
    files[0].write_bytes(files[0].read_bytes()[:99])
    with pytest.raises(InputError, match=r"00000\.arrow is damaged"):
        read(open_source(str(out)), 0)


def test_gram_crops_show_the_global_crops_larger(configure, monkeypatch):
    monkeypatch.setattr(
        "dino_trainer.data.crops._distortion",
        lambda **_: lambda cut: torch.tensor(np.array(cut)).permute(2, 0, 1),
    )
    config, _ = configure("gram.use_loss=true", "crops.gram_teacher_crops_size=128")
    batch = MultiCropBatches(open_source(config.train.dataset_path), config)[0]
    halved = torch.nn.functional.avg_pool2d(batch["gram_crops"].float(), 2)
    assert (halved - batch["global_crops"]).abs().mean() < 2


def test_dinov2s_dataset_strings(tmp_path):
    write_classes(tmp_path / "train", 2)
    source = open_source(f"ImageNet:split=TRAIN:root={tmp_path}:extra={tmp_path / 'unused'}")
    assert (len(source), source.name(3)) == (10, "1/1.png")
    with tarfile.open(tmp_path / "n01.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        for index, content in enumerate([source.content(0), gzip.compress(source.content(9))]):
            (member := tarfile.TarInfo(f"n01_{index}.JPEG")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    with tarfile.open(tmp_path / "n01.tar") as archive:
        rows = [("n01", m.offset, m.offset_data - -m.size // 512 * 512, m.name) for m in archive]
    kinds = [("class_id", "U3"), ("start_offset", "<u4"), ("end_offset", "<u4"), ("filename", "U16")]
    np.save(tmp_path / "entries.npy", np.array(rows, kinds))
    tarballs = open_source(f"ImageNet22k:root={tmp_path}:extra={tmp_path}")
    assert [read(tarballs, index) for index in range(2)] == [read(source, 0), read(source, 9)]
    for wrong in ("ImageNet:split=TRAIN", "ADE20K:root=x", "ImageNet"):
        with pytest.raises(InputError, match="must be a folder, ImageNet:split"):
            open_source(wrong)


def stored(folder, name, *chunks):
    for index, rows in enumerate(chunks):
        np.save(folder / f"{name}{index}.npy", rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9))
    return Embeddings([folder / f"{name}{index}.npy" for index in range(len(chunks))])


@pytest.mark.parametrize("factory", ["", "IVF4,Flat"])
def test_duplicates_neighbours_and_clusters(factory, tmp_path):
    random = np.random.default_rng(0)
    topics = 10 * np.eye(64)[:2]
    rows = np.repeat(topics, 100, 0) + random.normal(size=(200, 64))
    rows[150], rows[151], rows[7] = rows[3] + 0.01, rows[3] - 0.01, 0  # two copies, and an unreadable image
    pool = Pool(stored(tmp_path, "pool", rows[:120], rows[120:]), factory)
    pool.drop_duplicates(0.95, [stored(tmp_path, "test", rows[[20]])])
    assert np.flatnonzero(~pool.kept).tolist() == [7, 20, 150, 151]

    queries = rows[[3, 20, 180]]
    cosines = np.where(pool.kept, queries @ rows.T / np.linalg.norm(rows, axis=1).clip(1e-9), -np.inf)
    assert (
        pool.nearest(stored(tmp_path, "seeds", queries), 4).tolist()
        == np.unique(np.argsort(-cosines)[:, :4]).tolist()
    )
    seeds = [stored(tmp_path, "few", topics[[0, 1, 1, 1]])]
    assert pool.clustered(seeds, 2, 3, 1000).tolist() == [
        index for index in range(100, 200) if pool.kept[index]
    ]
    assert (pool.clustered(seeds, 2, 1, 10) < 100).tolist() == [True] * 10 + [False] * 10


def test_curate_retrieves_the_seeds_class_from_real_photos(data, tmp_path):
    for name in ("n01440764", "n03028079", "n03445777"):
        (tmp_path / "pool" / name).mkdir(parents=True)
        for photo in sorted((data / "imagenette/val" / name).iterdir())[:6]:
            shutil.copy(photo, tmp_path / "pool" / name)
    Image.open(photo).resize((180, 180)).save(tmp_path / "pool/n03445777/z_copy.jpg")
    (tmp_path / "pool/empty.jpg").touch()
    (tmp_path / "seeds").mkdir()
    for photo in sorted((data / "imagenette/train/n03028079").iterdir())[:3]:
        shutil.copy(photo, tmp_path / "seeds")
    options = (
        "--knn",
        tmp_path / "seeds",
        "--include",
        tmp_path / "seeds",
        "--neighbours",
        3,
        "--out",
        tmp_path / "out",
    )
    printed = run(
        "torchrun",
        *TWO_RANKS,
        "-m",
        "dino_trainer",
        "curate",
        tmp_path / "pool",
        *options,
        "--weights",
        "facebook/dinov2-small",
    )
    counts = json.loads(next(line for line in printed.splitlines() if line.startswith('{"pool"')))
    assert (counts["pool"], counts["distinct"], counts["written"]) == (20, 18, counts["retrieved"] + 3)
    shards = open_source(str(tmp_path / "out"))
    assert {shards.name(index).split("/")[0] for index in range(counts["retrieved"])} == {"n03028079"}
