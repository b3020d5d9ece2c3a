"""Writes that a kill or a full disk cannot leave half done, and JSON files."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shapefirst.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which takes the place of `path` once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    """Stop a command before it replaces any of `paths`, unless it was given `--overwrite`."""
    for path in () if overwrite else paths:
        if path.exists():
            raise InputError(f"{path} exists; choose another --out, or pass --overwrite")


def read_json(path: Path) -> Any:
    """Parse a JSON file, with or without a byte-order mark."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    """Write `content` whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def format_header(name: str, version: int) -> dict[str, Any]:
    """The two fields that open each format of ours."""
    return {"format": f"shapefirst.{name}", "version": version}


def check_header(path: Path, found: Any, header: Mapping[str, Any]) -> None:
    """Refuse a file whose header `found` is of another format than `header`, or of a later version."""
    if not isinstance(found, Mapping) or found.get("format") != header["format"]:
        raise InputError(f"{path} is not a {header['format']} file")
    if int(found["version"]) > header["version"]:
        raise InputError(
            f"{path} has format version {found['version']}, and this release reads up to "
            f"{header['version']}; upgrade shapefirst"
        )


def check_same_settings(path: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse to go on with the work at `path` under other settings than it began with."""
    changes = [
        f"{key} was {stored[key]!r} and is now {value!r}"
        for key, value in wanted.items()
        if key in stored and stored[key] != value
    ]
    if changes:
        raise InputError(
            f"{path} was made with other settings ({'; '.join(changes)}). "
            "Use the same settings, or another output path"
        )
