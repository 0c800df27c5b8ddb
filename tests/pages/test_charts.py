from hypothesis import given
from hypothesis import strategies as st

from agent.formats.words import amount, duration, percent, size
from agent.pages.charts import histogram, over_time
from agent.summaries.course import Series
from tests.support.nodes import GIB


def test_the_axes_have_round_figures_and_reach_what_was_given():
    chart = over_time(Series("", "Memory", [GIB, 2 * GIB], 12 * GIB, size), 5400)
    assert chart.y_ticks == [(0, "0"), (33.3, "4G"), (66.7, "8G"), (100, "12G")]
    assert [tick.label for tick in chart.x_ticks] == ["0", "30m00s", "1h00m", "1h30m"]
    assert chart.given == (100, "12G given")


def test_a_time_with_no_reading_is_blank_and_not_zero():
    chart = over_time(Series("", "CPUs", [2, 2, None, 0, 4], 4, amount), 60)
    assert chart.line == "M0 50V50h2M3 100V100h1V0h1"


def test_a_histogram_shows_one_among_thousands_and_counts_the_unknown():
    chart = histogram("use", [99.0] * 4000 + [0.0, None], percent, "node")
    assert chart.area == "M0.05 100v-2.5h.9v2.5zM19.05 100v-100h.9v100z"
    assert chart.title == "Nodes by use (1 unknown)"
    assert histogram("use", [None], percent, "node") is None


AMOUNTS = st.floats(0, 1e21)


@given(
    st.lists(AMOUNTS | st.none(), min_size=1), AMOUNTS | st.none(), st.floats(3, 1e11), st.data()
)
def test_every_tick_lies_within_its_chart(columns, limit, seconds, data):
    form = data.draw(st.sampled_from([amount, size, percent, duration]))
    charts = (
        over_time(Series("", "", columns, limit, form), seconds),
        histogram("", columns, form, ""),
    )
    for chart in filter(None, charts):
        for ticks in (chart.x_ticks, chart.y_ticks):
            assert 2 <= len(ticks) <= 6
            assert all(0 <= tick.at <= 100 for tick in ticks)
