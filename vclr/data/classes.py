"""Which of a file's classes are known."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from shapefirst.errors import InputError

Known = str | Sequence[str]
"""Class names, or the name of a set: "voc", "nonvoc", "coco", "all" or "none"."""

_VOC = (
    "airplane, bicycle, bird, boat, bottle, bus, car, cat, chair, couch, cow, dining table, dog, horse, "
    "motorcycle, person, potted plant, sheep, train, tv"
)
_NON_VOC = (
    "apple, backpack, banana, baseball bat, baseball glove, bear, bed, bench, book, bowl, broccoli, cake, "
    "carrot, cell phone, clock, cup, donut, elephant, fire hydrant, fork, frisbee, giraffe, hair drier, "
    "handbag, hot dog, keyboard, kite, knife, laptop, microwave, mouse, orange, oven, parking meter, pizza, "
    "refrigerator, remote, sandwich, scissors, sink, skateboard, skis, snowboard, spoon, sports ball, "
    "stop sign, suitcase, surfboard, teddy bear, tennis racket, tie, toaster, toilet, toothbrush, "
    "traffic light, truck, umbrella, vase, wine glass, zebra"
)
SETS = {"voc": _VOC.split(", "), "nonvoc": _NON_VOC.split(", "), "coco": f"{_VOC}, {_NON_VOC}".split(", ")}

# What VOC, LVIS and Objects365 call COCO's classes. A narrower class, such as "school bus", is not the same.
_OTHER_NAMES = {
    "airplane": ["aeroplane"],
    "bird": ["wild bird"],
    "bowl": ["bowl/basin"],
    "bus": ["bus (vehicle)"],
    "car": ["car (automobile)"],
    "cell phone": ["cellular telephone"],
    "couch": ["sofa"],
    "dining table": ["diningtable", "dinning table"],
    "donut": ["doughnut"],
    "fire hydrant": ["fireplug"],
    "hair drier": ["hair dryer"],
    "handbag": ["handbag/satchel"],
    "keyboard": ["computer keyboard"],
    "laptop": ["laptop computer"],
    "microwave": ["microwave oven"],
    "motorcycle": ["motorbike"],
    "mouse": ["mouse (computer equipment)"],
    "orange": ["orange (fruit)", "orange/tangerine"],
    "potted plant": ["pottedplant", "flowerpot"],
    "remote": ["remote control"],
    "skis": ["ski", "skiboard"],
    "sports ball": ["ball"],
    "suitcase": ["luggage"],
    "teddy bear": ["stuffed toy"],
    "tie": ["necktie"],
    "train": ["train (railroad vehicle)"],
    "tv": ["tvmonitor", "tv/monitor", "television set", "moniter/tv", "monitor/tv"],
    "wine glass": ["wineglass"],
}
_COCO_NAME = {other: name for name, others in _OTHER_NAMES.items() for other in others}


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def coco_name(name: str) -> str:
    """A class name in lower case, as COCO spells it if it is one of COCO's."""
    return _COCO_NAME.get(_plain(name), _plain(name))


def known_ids(categories: Mapping[int, str], known: Known) -> set[int]:
    """The ids among `categories` (id to name) that `known` names. Case and underscores do not matter.

    Another dataset's name for a class counts where the file lacks the name itself.
    """
    if isinstance(known, str):
        sets = {**SETS, "all": list(categories.values()), "none": []}
        if known not in sets:
            raise InputError(f"known must be a list of class names or one of {list(sets)}, not {known!r}")
    if (nameless := [key for key, name in categories.items() if not name]) and known not in ("all", "none"):
        raise InputError(
            f"the annotations do not name the class with id {nameless[0]}, so known must be 'all' or 'none'"
        )
    plain: dict[str, set[int]] = defaultdict(set)
    respelt: dict[str, set[int]] = defaultdict(set)
    for category, name in categories.items():
        plain[_plain(name)].add(category)
        respelt[coco_name(name)].add(category)
    chosen: set[int] = set()
    for wanted in sets[known] if isinstance(known, str) else known:
        chosen |= (found := plain.get(_plain(wanted)) or respelt[coco_name(wanted)])
        if not found and not isinstance(known, str):
            close = get_close_matches(_plain(wanted), list(plain), n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise InputError(f"the annotations have no class {wanted!r}{hint}")
    return chosen


def parse_known(text: str) -> Known:
    """A command's `--known`: a set's name, names between commas, or a `.txt` file with one name a line."""
    if text in (*SETS, "all", "none"):
        return text
    try:
        is_file = text.lower().endswith(".txt")
        names = Path(text).read_text("utf-8-sig").splitlines() if is_file else text.split(",")
    except UnicodeError as error:
        raise InputError(f"{text} is not UTF-8 text: {error}") from error
    if not (names := [name.strip() for name in names if name.strip()]):
        raise InputError(f"{text!r} names no class; 'none' means that no class is known")
    return names
