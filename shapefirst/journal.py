"""Journals, from which interrupted work goes on: a header, then one JSON line for each finished item."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from shapefirst.cli import progress
from shapefirst.files import format_header, refuse_existing, write_json

T = TypeVar("T")
HEADER, NAME = format_header("journal", 1), ".unfinished.jsonl"


def read_journal(path: Path) -> tuple[Any, list[Any]]:
    """The header, or None without a journal, and the entries. A line that was cut short is left out."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    header, *entries = map(json.loads, lines or [b"null"])
    return header, entries


def open_journal(path: Path, header: Mapping[str, Any]) -> Callable[[Any], None]:
    """Go on with the journal at `path` if it has this `header`, or begin one. Returns what adds an entry."""
    if read_journal(path)[0] != header:
        write_json(path, header)
    with path.open("r+b") as lines:
        lines.truncate(lines.read().rfind(b"\n") + 1)

    def add(entry: Any) -> None:
        with path.open("ab") as lines:
            lines.write(json.dumps(entry).encode() + b"\n")

    return add


def job_header(parts: Iterable[object]) -> dict[str, Any]:
    """The header of the job that `parts` describe, such as its settings and the names of its inputs."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(ascii(part).encode())
    return HEADER | {"job": digest.hexdigest()}


def work_through(
    items: Sequence[T],
    work: Callable[[T], Any],
    folder: Path,
    settings: object,
    outputs: Sequence[Sequence[Path]],
    overwrite: bool,
    finish: Callable[[list[Any]], None] = lambda _: None,
) -> None:
    """Call `work` on each item, and `finish` on all results, less what an interrupted run of this job did.

    `outputs` lists each item's files in `folder`, and then any of `finish`. A new job replaces none of them
    unless it may `overwrite`.
    """
    journal, header = folder / NAME, job_header([settings, *items])
    stored, results = read_journal(journal)
    if stored != header:
        refuse_existing(chain(*outputs), overwrite)
    if stored != header or not all(
        map(Path.exists, chain(*outputs[: len(results)]))
    ):  # `rm *` spares a journal
        journal.unlink(missing_ok=True)
        results = []
    add = open_journal(journal, header)
    for item in progress(items[len(results) :], folder.name):
        results.append(work(item))
        add(results[-1])
    finish(results)
    journal.unlink()
