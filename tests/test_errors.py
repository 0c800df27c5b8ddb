import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from agent.errors import MAX_MESSAGE, message_of, printable


@given(st.text(min_size=1, max_size=9), st.integers(1, 3000))
def test_a_long_message_keeps_its_start_and_its_end(piece, times):
    text = f"start {piece * times} end"
    message, whole = message_of(text), printable(text)
    assert len(message) == min(len(whole), MAX_MESSAGE)
    assert (message[:400], message[-400:]) == (whole[:400], whole[-400:])


def test_what_is_cut_out_of_a_message_takes_no_memory():
    text = "\x85" * 2**20
    tracemalloc.start()
    message_of(text)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(text)
