"""Strategies that the entries share. Each mostly draws what is valid, and now and then what is not."""

from hypothesis import strategies as st

SIZES = st.sampled_from([3, 2, 4, 1, 5, 3, 2, 0])
FORMATS = st.sampled_from(["channels_first", "channels_last"])


def rarely(draw):
    return draw(st.sampled_from([False] * 7 + [True]))


def draw_shape(draw, least=0, most=4):
    rank = draw(st.sampled_from([rank for rank in (2, 3, 1, 4, 2, 3, 0, 5) if least <= rank <= most]))
    shape = tuple(draw(SIZES) for _ in range(rank))
    # Wide rows take other lowerings than narrow ones.
    return (*shape[:-1], 9) if shape and rarely(draw) else shape


def draw_dim(draw, rank):
    reach = max(rank, 1) + rarely(draw)
    return draw(st.integers(-reach, reach - 1))


def size_at(shape, dim):
    return shape[dim] if -len(shape) <= dim < len(shape) else 1


def draw_int(draw, low, high):
    """An integer in `[low, high]`, or rarely just outside."""
    slack = rarely(draw)
    return draw(st.integers(low - slack, max(high, low) + slack))


def draw_ints(draw, count, low, high):
    slack = rarely(draw)
    return [draw(st.integers(low - slack, max(high, low) + slack)) for _ in range(count)]
