"""The order in which programs take causal attention's tiles."""

from hypothesis import given
from hypothesis import strategies as st

from perfsuite.kernels.attention import tile_order
from perfsuite.kernels.attention.tile_order import Tiles

any_tiles = st.builds(
    Tiles,
    heads=st.integers(1, 40),
    length=st.integers(1, 5000),
    queries=st.sampled_from([128, 192]),
    keys=st.sampled_from([64, 128]),
)


@given(any_tiles, st.integers(1, 132))
def test_each_tile_is_taken_once_and_each_program_is_told_to_stop(tiles, sms):
    programs = min(sms, tiles.total)
    columns = tile_order.table(tiles, programs, "cpu").T.tolist()
    taken = [column[: column.index(tiles.total)] for column in columns]
    assert len(taken) == programs
    assert all(taken)  # the kernel starts on a program's first tile without looking
    assert sorted(tile for own in taken for tile in own) == list(range(tiles.total))


@given(any_tiles, st.integers(1, 132))
def test_no_program_ends_more_than_a_tile_after_another(tiles, programs):
    times = [sum(map(tiles.cost, own)) for own in tile_order.assign(tiles, programs)]
    assert max(times) - min(times) <= tiles.cost(tiles.in_a_head - 1)


def test_tiles_that_make_no_whole_number_of_waves_keep_the_sms_busy():
    # In pairs of a long and a short one they would make 7.76 waves, and take 3% longer.
    tiles = Tiles(32, 8192, 128, 128)
    mean = sum(map(tiles.cost, range(tiles.total))) / 132
    assert mean <= tile_order.longest_program(tiles, 132, causal=True) < 1.02 * mean
