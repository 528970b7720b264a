"""Who is held out."""

from hypothesis import given
from hypothesis import strategies as st

from novadist.preparation.splits import choose_heldout

NAMES = st.integers(0, 30).map(str)
CLIPS = st.lists(st.tuples(st.none() | NAMES, NAMES, NAMES), min_size=1, max_size=25)


@given(CLIPS, st.floats(0, 0.99), st.integers())
def test_nothing_straddles_and_something_is_left_to_train_on(clips, fraction, seed):
    columns = list(zip(*clips, strict=True))
    heldout = choose_heldout(*columns, fraction, seed)
    assert not all(heldout) and (fraction > 0 or not any(heldout))
    for column in columns:
        sides = [{value for value, held in zip(column, heldout, strict=True) if held == side} for side in (True, False)]
        assert sides[0] & sides[1] <= {None}


def test_the_fraction_is_met_and_the_seed_decides_who_but_the_order_does_not():
    clips = [str(number) for number in range(200)]
    for speakers in ([str(number // 10) for number in range(200)], [None] * 200):
        draws = [choose_heldout(speakers, clips, clips, 0.2, seed) for seed in range(5)]
        assert [sum(draw) for draw in draws] == [40] * 5
        assert len(set(map(tuple, draws))) == 5
        assert choose_heldout(speakers[::-1], clips[::-1], clips[::-1], 0.2, 0) == draws[0][::-1]


def test_the_smaller_of_two_speakers_is_held_out():
    assert choose_heldout(list("aaabb"), list("12345"), list("12345"), 0.1, 0) == [False] * 3 + [True] * 2
