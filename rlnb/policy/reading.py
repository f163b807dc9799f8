"""How a space's observations are read: at what precision, and which arrays are pictures."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlnb.policy.spaces import Space, Unfit

# Smaller arrays of bytes are mostly symbolic grids, such as MiniGrid's, whose few values a CNN that
# divides by 255 cannot tell apart. A true picture that small is learned as well from its pixels.
SMALLEST_PICTURE = 28


class Reading(NamedTuple):
    precision: str  # "float32" or "float64": of everything but pictures, until it is scaled
    channels: tuple[str | None, ...]  # for each leaf of the space, "first" or "last" if a picture


def reading_for(space: Space, images: bool | None = None, has_encoder: bool = False) -> Reading:
    """`images` overrules the guess. A user's encoder gets small pictures as pictures too."""
    boxes = [leaf if isinstance(leaf, spaces.Box) else None for _, leaf in leaves(space)]
    least = 8 if has_encoder else SMALLEST_PICTURE

    def channels(box: spaces.Box | None) -> str | None:
        if images is False or box is None or box.dtype != np.uint8 or not 2 <= len(box.shape) <= 4:
            return None
        is_picture = images or (sorted(box.shape)[-2] >= least and (box.high == 255).all())
        return _channel_axis(box.shape) if is_picture else None

    found = tuple(map(channels, boxes))
    if images and not any(found):
        raise Unfit(
            f"images=True, but {space} has no uint8 array with two to four axes.",
            "Give pictures as bytes from 0 to 255, or leave images out.",
            "images",
        )
    is_wide = any(box is not None and not np.can_cast(box.dtype, np.float32) for box in boxes)
    return Reading("float64" if is_wide else "float32", found)


def reading_of_format_1(space: Space) -> Reading:
    """How release 1.0 read every space, which its runs and policies depend on."""
    shapes = (leaf.shape or () for _, leaf in leaves(space))
    sides = ("last" if len(shape) > 2 and shape[-1] < shape[-3] else "first" for shape in shapes)
    pictures = reading_for(space, has_encoder=True).channels
    return Reading("float32", tuple(p and s for p, s in zip(pictures, sides, strict=True)))


def leaves(space: Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    """Each simple space within, with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in items:
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def nested(space: Space, values: Mapping[tuple[Any, ...], Any], path: tuple[Any, ...] = ()) -> Any:
    """The reverse of `leaves`: values by their keys, in the dicts and tuples of the space."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, values, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(part, values, (*path, i)) for i, part in enumerate(space.spaces))
    return values[path]


def _channel_axis(shape: tuple[int, ...]) -> str:
    """Two equal sides are the height and the width. Failing that, the channels are the fewer."""
    first, middle, last = (1, *shape)[-3:]
    if len(shape) == 2 or middle == last:
        return "first"
    return "last" if first == middle or last < first else "first"
