"""Accounting records, as LSF writes them."""


def record(
    job=1, *, user="alice", hosts=("n1",), start=1700000100, end=1700003700, command="./run", **more
):
    fields = {
        "queue": "normal",
        "status": 64,
        "exit": 0,
        "index": 0,
        "memory": 2048,
        "swap": 4096,
    } | more

    def string(text):
        return '"{}"'.format(text.replace('"', '""'))

    return (
        f'"JOB_FINISH" "10.1" {end} {job} 1001 0 1 1700000040 0 0 {start} {string(user)} '
        f'{string(fields["queue"])} "" "" "" "login1" "/home" "" "" "" "f" 0 {len(hosts)}'
        f'{"".join(" " + string(host) for host in hosts)} {fields["status"]} 2.5 "name" '
        f'{string(command)} 30.25 1.5{" 0" * 17} "" "physics" {fields["exit"]} 1 "" "" '
        f'{fields["index"]} {fields["memory"]} {fields["swap"]} "" "" ""\n'
    )
