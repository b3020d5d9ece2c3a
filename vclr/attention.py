"""The sampling geometry of deformable attention."""

from torch import Tensor


def sampling_locations(references: Tensor, offsets: Tensor, shapes: Tensor) -> Tensor:
    """Where each head samples, as float32 (B, Q, H, L, P, 2) for `shared_ops.deformable_attention`.

    Args:
        references: (B, Q, L, 2) points or (B, Q, L, 4) boxes (cx, cy, w, h), in fractions of each level.
        offsets: (B, Q, H, L, P, 2). Around a point they are in pixels of the level; in a box, an offset
            of P reaches its edge.
        shapes: (L, 2) the height and width of each level.
    """
    references = references.float()[:, :, None, :, None]
    if references.shape[-1] == 2:
        step = 1 / shapes.flip(1)[:, None]
    else:
        step = references[..., 2:] / (2 * offsets.shape[4])
    return references[..., :2].addcmul(offsets.float(), step)
