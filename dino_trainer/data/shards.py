"""Image files packed into uncompressed Arrow shards, which are memory-mapped for random access."""

import os
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from shapefirst.errors import InputError
from shapefirst.files import check_header, format_header, read_json, replacing, write_json

HEADER, MANIFEST = format_header("shards", 1), "shards.json"
_SCHEMA = pa.schema([("name", pa.string()), ("image", pa.large_binary())])


def write_shards(folder: Path, files: Iterable[tuple[str, bytes]], megabytes: float = 1024) -> int:
    """Write named image files, unchanged, into shards of about `megabytes`. Returns how many there were.

    The manifest comes last, so an interrupted run leaves nothing that could be taken for a dataset.
    """
    (folder / MANIFEST).unlink(missing_ok=True)
    shards: list[dict[str, Any]] = []
    names: list[str] = []
    images: list[bytes] = []

    def flush() -> None:
        shards.append({"file": f"{len(shards):05d}.arrow", "images": len(names)})
        with replacing(folder / shards[-1]["file"]) as draft, pa.ipc.new_file(draft, _SCHEMA) as writer:
            writer.write_batch(pa.record_batch([names, images], schema=_SCHEMA))
        names.clear()
        images.clear()

    size = 0
    for name, content in files:
        names.append(os.fsencode(name).decode(errors="backslashreplace"))
        images.append(content)
        if (size := size + len(content)) >= megabytes * 1e6:
            flush()
            size = 0
    if names:
        flush()
    if not shards:
        raise InputError(f"no image is left to write to {folder}")
    write_json(folder / MANIFEST, HEADER | {"shards": shards}, indent=1)
    return sum(shard["images"] for shard in shards)


class Shards:
    """A `Source` over what `write_shards` wrote. Each process maps a shard when it first reads from it."""

    def __init__(self, folder: Path) -> None:
        manifest = read_json(folder / MANIFEST)
        check_header(folder / MANIFEST, manifest, HEADER)
        self.files = [folder / shard["file"] for shard in manifest["shards"]]
        if missing := [file for file in self.files if not file.exists()]:
            raise InputError(
                f"{folder} lacks {len(missing)} of its shards, the first being {missing[0].name}"
            )
        self.starts = list(accumulate((shard["images"] for shard in manifest["shards"]), initial=0))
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
