"""The largest inputs that are taken. Each lies well above real use, and is checked before any work."""

from shapefirst.errors import InputError

PIXELS = 178_956_970  # of an image; it is where Pillow refuses to decode
SIDE = 4096  # pixels of what a network sees
DEPTH_TOKENS = 16_384  # of each modality
QUERIES = 10_000
INSTANCES = 2_000  # to train on, in one image


def check_limit(what: str, value: int, limit: int) -> None:
    """Refuse a `value` above `limit`."""
    if value > limit:
        raise InputError(f"{what} may be {limit:,} at most, not {value:,}")
