"""One global shuffle that takes no memory, however many images there are."""

from hashlib import blake2b

_ROUNDS = 6


def shuffled(position: int, size: int, seed: int) -> int:
    """The image at `position` of an endless stream that visits all `size` in a new order each epoch."""
    epoch, index = divmod(position, size)
    bits = max(1, ((size - 1).bit_length() + 1) // 2)
    # A Feistel network permutes the numbers of 2·bits bits. Repeating it leads back into the range.
    while True:
        left, right = divmod(index, 1 << bits)
        for turn in range(_ROUNDS):
            noise = blake2b(f"{seed} {epoch} {turn} {right}".encode(), digest_size=8).digest()
            left, right = right, (left + int.from_bytes(noise, "little")) % (1 << bits)
        if (index := left << bits | right) < size:
            return index
