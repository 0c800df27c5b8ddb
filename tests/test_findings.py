"""What `make fuzz` has found."""

from agent.errors import MAX_MESSAGE
from tests.support.running import program


def test_a_huge_key_in_a_declaration_gives_a_short_message(node, start):
    node.write("run/node-agent-steps/7@0.json", '{"' + "9" * 100_000 + '": 1}')
    error = start(node).wait_for("source_failed")["error"]
    assert "7@0.json: Object contains unknown field" in error
    assert len(error) == MAX_MESSAGE


def test_a_huge_job_id_from_scontrol_gives_a_short_message(node, start, tmp_path):
    scontrol = program(tmp_path / "scontrol", f"echo 'JobId={'9' * 5000} JobName=a'")
    node.job(7).step("batch")
    daemon = start(node, f"controller: {{enabled: true, scontrol: {scontrol}}}")
    error = daemon.wait_for("source_failed", source="step 7.batch")["error"]
    assert "the answer is of job 999" in error
    assert len(error) == MAX_MESSAGE


def test_a_huge_number_in_a_cron_expression_is_refused_by_its_length(cli):
    outcome = cli("config", "check", config=f"topology: {{cron: {'9' * 5000} * * * *}}")
    assert "topology.cron: longer than the limit of 4,096 characters" in outcome.err
