"""A stand-in for scontrol, and answers laid out as the real one prints them."""

import json
import re

from tests.support.running import program

FORGED_SHARE = "     Nodes=n1 CPU_IDs=0-15 Mem=9 GRES=gpu:1(IDX:7)"


def share(nodes="n1", cpu_ids="0-3,8-11", mem=16384, gres="gpu:a100:2(IDX:0,2)"):
    return f"     Nodes={nodes} CPU_IDs={cpu_ids} Mem={mem} GRES={gres}\n"


def job_text(job=7, *, name="train", comment="", ids="", shares=None, nodes=1, cpus=8, **more):
    more = {"state": "RUNNING", "user": "bob(1002)", "request": "cpu=1"} | more
    more = {"account": "physics", "reason": "None", "restarts": 0, "exit": "0:0"} | more
    return (
        f"JobId={job} {ids}JobName={name}\n"
        f"   UserId={more['user']} GroupId=bob(1002) MCS_label=N/A\n"
        f"   Priority=1 Nice=0 Account={more['account']} QOS=normal\n"
        f"   JobState={more['state']} Reason={more['reason']} Dependency=(null)\n"
        f"   Requeue=1 Restarts={more['restarts']} BatchFlag=1 Reboot=0 ExitCode={more['exit']}\n"
        f"   Partition=main AllocNode:Sid=login:1\n"
        f"   BatchHost={more.get('batch_host', 'n1')}\n"
        f"   NumNodes={nodes} NumCPUs={cpus} NumTasks=1 CPUs/Task=1 ReqB:S:C:T=0:0:*:*\n"
        f"{share() if shares is None else shares}"
        f"   MinCPUsNode=2\n   Comment={comment}\n   TresPerNode={more['request']}\n\n"
    )


def step_text(tres, *, name="a", step="7.0", nodes="n1"):
    return (
        f"StepId={step} UserId=1002\n   State=RUNNING Partition=main NodeList={nodes}\n"
        f"   Nodes=1 CPUs=2 Name={name} Network=(null)\n   TRES={tres}\n\n"
    )


class Scontrol:
    """A call is named by its last two words, and `details-` first if it has that flag."""

    def __init__(self, directory):
        self._directory = directory
        script = f"""cd {directory}; eval 'what=${{'$(($# - 1))'}}-${{'$#'}}'
            case "$*" in *--details*) what=details-$what;; esac
            echo $what >>calls
            cat $what 2>/dev/null || {{ echo 'Invalid job id specified' >&2; exit 1; }}"""
        self.program = program(directory / "scontrol", script)

    def config(self, **changes):
        settings = {"enabled": True, "scontrol": str(self.program)} | changes
        return f"controller: {json.dumps(settings)}"

    def knows(self, what, text):
        (self._directory / f"details-{what}").write_text(text)
        (self._directory / what).write_text(re.sub(r"(?m)^ {5}Nodes=.*\n(?=.*Min|  {4})", "", text))

    def calls(self):
        path = self._directory / "calls"
        return path.read_text().split() if path.exists() else []
