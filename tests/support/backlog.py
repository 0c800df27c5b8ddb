"""An LSF accounting file, as a source of many lines, or of long ones."""

from tests.support.lsf import record


def following_jobs(directory, widths):
    """The config that follows `directory`/lsb.acct, with a job on each number of hosts."""
    jobs = (
        record(job, hosts=[f"node{host:06}" for host in range(width)])
        for job, width in enumerate(widths, 1)
    )
    (directory / "lsb.acct").write_text("".join(jobs))
    return f"lsf: {{file: {directory}/lsb.acct, checkpoint: {directory}/lsf.json, interval: 0.02}}"
