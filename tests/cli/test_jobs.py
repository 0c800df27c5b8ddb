"""The `jobs` command."""

from tests.support.nodes import MIB
from tests.support.running import pick
from tests.support.scontrol import Scontrol, job_text


def test_a_job_of_two_steps_is_one_row_with_its_own_figures(cli, node):
    job = node.job(7, cpus="0-3", mem_mb=1024)
    job.set(cpu_seconds=117, used=900 * MIB, kinds=(200 * MIB, 18 * MIB, 682 * MIB)).steps(2)
    _, _, row = cli("jobs", "--root", node).out.splitlines()
    assert row.split() == ["7", "alice", "-", "4", "25%", "-", "1m57s", "1G", "1%", "218M"]


def test_an_arrays_id_gives_all_its_tasks(cli, node, tmp_path):
    slurm = Scontrol(tmp_path)
    for job, ids in {
        5: "ArrayJobId=4 ArrayTaskId=1 ",
        6: "ArrayJobId=4 ArrayTaskId=2 ",
        44: "",
    }.items():
        slurm.knows(f"job-{job}", job_text(job, ids=ids))
        node.job(job).step("batch")
    for command in ("jobs", "steps"):
        found = cli(command, "--job", 4, "--json", "--root", node, config=slurm.config()).records
        assert [pick(each, "job", "array_id") for each in found] == [("5", "4_1"), ("6", "4_2")]


def test_an_ended_job_that_only_copied_a_file_is_not_said_to_have_needed_its_cache(
    cli, node, start
):
    daemon = start(node)
    assert cli("jobs", "--ended", "--socket", daemon.socket).out == "No jobs have ended lately.\n"
    job = node.job(7, cpus="0", mem_mb=100)
    job.set(cpu_seconds=1, used=100 * MIB, peak=100 * MIB, kinds=(2 * MIB, 0, 98 * MIB))
    step = job.step(0)
    daemon.wait_for("job_sample")
    step.finish()
    daemon.wait_for("step_ended")
    job.remove()
    daemon.wait_for("job_ended")
    _, _, row = cli("jobs", "--ended", "--socket", daemon.socket).out.splitlines()
    assert row.split()[-5:] == ["100M", "2M", "2%", "100M", "-"]


def test_flags_that_cannot_go_together_are_refused(cli, node):
    assert "--since needs --ended" in cli("jobs", "--since", "1h").err
    assert "only the daemon remembers" in cli("jobs", "--ended", "--root", node).err
