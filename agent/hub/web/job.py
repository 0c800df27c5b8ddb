"""The page of one job: the report that `node-agent report` would make from the same answers."""

from http import HTTPStatus

from sqlalchemy import func

from agent.advice.recent import recent_advice
from agent.advice.report import report_of
from agent.advice.submission import scope_of, told
from agent.hub.questions import coverage, jobs, nodes, recent
from agent.hub.questions.coverage import Coverage
from agent.hub.state import State
from agent.hub.store.tables import runs
from agent.hub.web.page import Page, Visit, message, redirect, sentence
from agent.pages.job import job_page
from agent.pages.links import address
from agent.runs.ids import as_written
from agent.runs.usage import Selection

MAX_RUNS = 10_000


def page(state: State, visit: Visit) -> Page:
    view, asked, visitor = visit
    if not (job := as_written(asked.get("id", ""))):
        return redirect("jobs")
    cluster = asked.get("cluster")
    is_wanted = jobs.is_named(view, [job]) & view.is_selected(runs, Selection(cluster=cluster))
    if until := asked.time("until"):
        is_wanted &= runs.c.began < until
    counts = view.select(runs, runs.c.cluster, func.count()).where(is_wanted)
    of_cluster: dict[str | None, int] = dict(view.db.execute(counts.group_by(runs.c.cluster)).all())
    if len(clusters := sorted(filter(None, of_cluster))) > 1:
        links = [(each, address("job", id=job, cluster=each), False) for each in clusters]
        return message(HTTPStatus.OK, f"Which job {job}?", visitor=visitor, links=links)
    if sum(of_cluster.values()) > MAX_RUNS:
        why = f"It is over a page's limit of {MAX_RUNS:,} nodes or tasks. On a login node, run:"
        status, command = HTTPStatus.UNPROCESSABLE_ENTITY, f"node-agent report {job}"
        return message(status, f"Job {job} is too large", why, visitor=visitor, command=command)

    found = jobs.as_runs(view, jobs.opened(view, jobs.with_documents(view, is_wanted)))
    # What the hub lacks is known only of the latest job with an id.
    covered = Coverage(may_lack_nodes=True) if until else coverage.of_job(view, [job], cluster)
    if not found:
        return _absent(visit, job, view.unreadable or covered.absence)
    scope = scope_of(covered._asdict(), has_error=bool(view.unreadable))
    settings = nodes.advice_settings(view, state.digests_accepted("login"))
    report, similar = report_of(found, scope, settings), None
    uid, name, its_cluster = (told(report.runs, field) for field in ("uid", "name", "cluster"))
    if uid and name:
        others = recent.similar_jobs(view, uid, name, its_cluster)
        similar = recent_advice(report.runs, others, settings)
    if (node := asked.get("node")) and report.is_array:
        return _absent(visit, job, "is an array; only one of its tasks can be narrowed to a node")
    if node and not any(run.host == node for run in report.runs):
        return _absent(visit, job, f"has no run on {node}")
    notices = [sentence(view.unreadable)] if view.unreadable else []
    return Page(job_page(report, similar, visitor, notices=notices, asked=asked, skip=visit.skip))


def _absent(visit: Visit, job: str, why: str | None) -> Page:
    """Another's job looks like no job."""
    waiting = "A job shows here once it has started, and its node has told the hub."
    sentences = [f"Job {job} {why}."] if why else [waiting, *visit.scope]
    links = [("See the jobs", "jobs", False)]
    title = f"No report of job {job}"
    return message(HTTPStatus.NOT_FOUND, title, *sentences, visitor=visit.visitor, links=links)
