"""Image files packed into uncompressed Arrow shards, which are memory-mapped for random access."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, count
from pathlib import Path
from typing import Any

import pyarrow as pa

from shapefirst.errors import InputError
from shapefirst.files import check_header, format_header, read_json, remove_drafts, replacing, write_json
from shapefirst.journal import NAME, open_journal, read_journal

HEADER, MANIFEST = format_header("shards", 1), "shards.json"
_SCHEMA = pa.schema([("name", pa.string()), ("image", pa.large_binary())])


def write_shards(
    folder: Path,
    files: Callable[[int], Iterable[tuple[str, bytes] | None]],
    job: Mapping[str, Any],
    megabytes: float = 1024,
) -> int:
    """Write named image files, unchanged, into shards of about `megabytes`. Returns how many there were.

    `files(n)` gives all but the first n, with None for one to leave out. An interrupted run of the same `job`
    goes on after its last whole shard. Earlier shards stay whole until the new manifest replaces theirs.
    """
    journal, earlier = folder / NAME, set(_listed(folder))
    stored, shards = read_journal(journal)
    if stored != job or not all((folder / shard["file"]).exists() for shard in shards):
        earlier, shards = earlier | {shard["file"] for shard in shards}, []
        journal.unlink(missing_ok=True)
    add = open_journal(journal, job)
    remove_drafts(folder)
    taken = earlier | {shard["file"] for shard in shards}
    free = filter(lambda name: name not in taken, map("{:05d}.arrow".format, count()))
    names: list[str] = []
    images: list[bytes] = []

    def flush(done: int) -> None:
        shards.append({"file": next(free), "images": len(names), "done": done})
        with replacing(folder / shards[-1]["file"]) as draft, pa.ipc.new_file(draft, _SCHEMA) as writer:
            writer.write_batch(pa.record_batch([names, images], schema=_SCHEMA))
        add(shards[-1])
        names.clear()
        images.clear()

    size, done = 0, shards[-1]["done"] if shards else 0
    for file in files(done):
        done += 1
        if file is not None:
            names.append(os.fsencode(file[0]).decode(errors="backslashreplace"))
            images.append(file[1])
            if (size := size + len(file[1])) >= megabytes * 1e6:
                flush(done)
                size = 0
    if names:
        flush(done)
    if not shards:
        raise InputError(f"no image is left to write to {folder}")
    listed = [{key: shard[key] for key in ("file", "images")} for shard in shards]
    write_json(folder / MANIFEST, HEADER | {"shards": listed}, indent=1)
    for name in earlier - _listed(folder).keys():
        (folder / Path(name).name).unlink(missing_ok=True)
    journal.unlink()
    return sum(shard["images"] for shard in shards)


def _listed(folder: Path) -> dict[str, int]:
    """The shards that the manifest lists, if there is one, with their numbers of images."""
    if not (path := folder / MANIFEST).exists():
        return {}
    check_header(path, manifest := read_json(path), HEADER)
    try:
        return {shard["file"]: shard["images"] for shard in manifest["shards"]}
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error


class Shards:
    """A `Source` over what `write_shards` wrote. Each process maps a shard when it first reads from it."""

    def __init__(self, folder: Path) -> None:
        listed = _listed(folder)
        self.files = [folder / name for name in listed]
        if missing := [file for file in self.files if not file.exists()]:
            raise InputError(
                f"{folder} lacks {len(missing)} of its shards, the first being {missing[0].name}"
            )
        self.starts = list(accumulate(listed.values(), initial=0))
        self.mapped: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"mapped": {}}  # a spawned worker would be sent their bytes

    def __len__(self) -> int:
        return self.starts[-1]

    def _value(self, column: str, index: int) -> Any:
        shard = bisect_right(self.starts, index) - 1
        if shard not in self.mapped:
            try:
                with pa.memory_map(str(self.files[shard])) as file:  # the mapping outlives the descriptor
                    self.mapped[shard] = pa.ipc.open_file(file).get_batch(0)
            except pa.ArrowInvalid as error:
                raise InputError(f"{self.files[shard]} is damaged: {error}") from error
        return self.mapped[shard][column][index - self.starts[shard]].as_py()

    def name(self, index: int) -> str:
        return self._value("name", index)

    def content(self, index: int) -> bytes:
        return self._value("image", index)
