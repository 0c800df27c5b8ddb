import pytest

from agent.schedulers.slurm.srun import kinds_in


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        ("app -c 4 --mem=1G", ""),
        ("-n4 --label app", ""),
        ("-n 4 -c 2 app", "--cpus-per-task"),
        ("-lc2 app", "--cpus-per-task"),
        ("--cpus-per-t=2 app", "--cpus-per-task"),
        ("--cpu-bind=cores --mem-bind=local app", ""),
        ("--cpu-bind map_cpu:0,7 app", "--cpus-per-task"),
        ("--mem 1G -G1 app", "--gpus --mem"),
        ("--mem=0 --gres=none app", ""),
        ("--exact --mem-per-cpu=1G app", "--mem-per-cpu"),
        ("-n1 : -n2 --mem=1G app", "--mem"),
    ],
)
def test_the_options_before_the_programs_name_are_sruns(line, kinds):
    assert sorted(kinds_in(line.split())) == kinds.split()


def test_a_steps_end_has_the_names_of_its_sruns_options_and_no_more_of_the_line(node, start):
    daemon = start(node)
    job = node.job(7)
    job.step("batch", pid=node.process(1001, "srun", "srun\0--mem=1G\0app\0--token=secret"))
    step = job.step(0)
    daemon.wait_for("step_sample", step="0")
    daemon.ticks(2)
    step.finish()
    assert daemon.wait_for("step_ended", step="0")["srun_options"] == ["--mem"]
    assert "secret" not in str(daemon.lines("step_ended"))
