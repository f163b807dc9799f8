"""Spaces for property-based tests."""

import math

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
sized = shapes.filter(len)


@st.composite
def boxes(draw):
    shape, dtype = draw(shapes), draw(st.sampled_from(["f2", "f4", "f8", "i1", "u1", "i8"]))
    low = np.arange(math.prod(shape)).reshape(shape) + draw(st.integers(-9 * (dtype != "u1"), 9))
    high = low + draw(st.sampled_from([0, 1, 50] + [np.inf] * (dtype[0] == "f")))
    return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), shape, np.dtype(dtype).type)


@st.composite
def multi_discretes(draw):
    counts = np.arange(math.prod(shape := draw(sized))).reshape(shape) % 3 + 1
    return spaces.MultiDiscrete(counts, start=counts * draw(st.integers(-3, 3)))


actions = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    multi_discretes(),
    st.builds(spaces.MultiBinary, st.integers(1, 3) | sized),
)
images = st.sampled_from([(9, 8), (3, 8, 10), (10, 8, 1), (2, 8, 8, 3)]).map(
    lambda shape: spaces.Box(0, 255, shape, np.uint8)
)


def nests_of(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
            | st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(
                lambda parts: spaces.Dict(list(parts.items()))
            )
        ),
        max_leaves=4,
    )


observations = nests_of(actions | images)
