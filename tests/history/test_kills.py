from tests import kills


def test_no_end_is_lost_when_the_agent_is_killed_again_and_again():
    """`make kills` does this 200 times."""
    assert not kills.check(12).startswith("12 kills: 0 jobs")
