from agent.formats.schema import events
from agent.records import Audience, Record, SourceFailed, Viewer

ALICE = Viewer("1001", sees_all=False, is_rate_limited=True)
ROOT = Viewer("0", sees_all=True, is_rate_limited=False)


def test_a_new_kind_of_record_is_for_administrators_until_it_says_otherwise():
    class New(Record, frozen=True):
        uid: str

    class Owned(New, frozen=True):
        audience = Audience.OWNER

    assert [ALICE.sees(each) for each in (New("1001"), Owned("1001"), Owned("1002"))] == [
        False,
        True,
        False,
    ]
    assert ROOT.sees(New("1001"))


def test_no_record_that_everyone_sees_has_a_job_or_a_user_in_it():
    public = [kind for kind in events().values() if kind.audience is Audience.EVERYONE]
    assert public
    assert [kind for kind in public if {"job", "uid", "user"} & set(kind.__struct_fields__)] == []


def test_a_user_sees_the_nodes_failing_sources_but_none_that_can_name_a_job():
    assert ALICE.sees(SourceFailed("meminfo", "gone"))
    for source in ("step 7.0", "controller", "job_ids", "inotify", "new"):
        assert not ALICE.sees(SourceFailed(source, "job 7"))
