"""The options that several subcommands share."""

from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from shapefirst.errors import InputError

T = TypeVar("T")


class Protocol(str, Enum):
    vclr = "vclr"
    oln = "oln"


Images = Annotated[Path, Argument(help="A folder of images, searched at every depth.", file_okay=False)]
Annotations = Annotated[Path, Argument(help="A COCO, LVIS, Objects365 or UVO file.", dir_okay=False)]
KnownClasses = Annotated[
    str, Option(help="voc, nonvoc, coco or none; class names between commas; or a .txt file with one a line.")
]
Protocols = Annotated[
    Protocol, Option(help="Under oln, detections of known objects do not use up the top k.")
]
NmsIou = Annotated[float, Option(min=0, max=1, help="The box IoU that marks a duplicate.")]
Top = Annotated[int, Option(min=1, help="Proposals kept an image.")]


def numbers(option: str, text: str, kind: Callable[[str], T]) -> list[T]:
    """The value of an `option` that takes numbers between commas."""
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"{option} takes numbers between commas, not {text!r}") from error
