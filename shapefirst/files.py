"""Writes that a kill or a full disk cannot leave half done, and JSON files."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shapefirst.errors import InputError

_DRAFT = ".draft-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which takes the place of `path` once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{_DRAFT}{os.getpid()}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as the second
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise OSError(f"cannot write {path}: {cause}") from error
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Delete what killed writers left in `folder`. Nobody may be writing there."""
    for draft in folder.glob(f"{_DRAFT}*"):
        draft.unlink(missing_ok=True)


def refuse_existing(paths: Iterable[Path], overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Stop a command before it replaces `paths` without `--overwrite`, or its `inputs` at all."""
    if existing := [path for path in paths if path.exists()]:
        given = {path.resolve() for path in inputs if path}
        if taken := [path for path in existing if path.resolve() in given]:
            raise InputError(f"{taken[0]} is an input; choose another --out")
        if not overwrite:
            raise InputError(f"{existing[0]} exists; choose another --out, or pass --overwrite")


def is_output(path: Path, folder: Path | None, ending: str) -> bool:
    """Whether an earlier run wrote `path` into `folder`, as happens when that lies among the images."""
    return (
        folder is not None and path.name.endswith(ending) and path.resolve().is_relative_to(folder.resolve())
    )


def read_json(path: Path) -> Any:
    """Parse a JSON file, with or without a byte-order mark."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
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
    if not isinstance(found, Mapping) or found.get("format") != header["format"] or "version" not in found:
        raise InputError(f"{path} is not a {header['format']} file")
    if int(found["version"]) > header["version"]:
        raise InputError(
            f"{path} has format version {found['version']}, and this release reads up to "
            f"{header['version']}; upgrade shapefirst"
        )


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """In words, the `wanted` values that differ from the `stored` ones."""
    return "; ".join(
        f"{key} was {stored[key]!r} and is now {value!r}"
        for key, value in wanted.items()
        if key in stored and stored[key] != value
    )


def check_same_settings(path: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse to go on with the work at `path` under other settings than it began with."""
    if changes := differences(stored, wanted):
        raise InputError(
            f"{path} was made with other settings ({changes}). Use the same settings, or another output path"
        )
