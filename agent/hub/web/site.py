"""Takes the address of a page to the page, for one who has signed in."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from agent.hub.questions.view import View
from agent.hub.rights import user_name
from agent.hub.state import State
from agent.hub.web import job, jobs, nodes, usage
from agent.hub.web.page import Page, Visit, message, redirect, sentence
from agent.pages.html import Visitor
from agent.pages.links import NAVIGATION, address
from agent.runs.usage import Selection
from agent.serving.parameters import Parameters
from agent.serving.replies import RefusalError

_OF_PERIOD = ("since", "until", "month", *Selection._fields, "skip")


class Site:
    def __init__(self, state: State) -> None:
        self._pages: dict[str, tuple[Callable[[Visit], Page], tuple[str, ...]]] = {
            "": (_start, ()),
            "sign-in": (_start, ("token", "job")),
            "job": (partial(job.page, state), ("id", "cluster", "until", "node", "skip")),
            "jobs": (jobs.page, (*_OF_PERIOD, "q", "program", "node", "sort")),
            "usage": (usage.page, (*_OF_PERIOD, "by")),
            "usage.csv": (usage.csv, (*_OF_PERIOD, "by")),
            "nodes": (nodes.page, ("state", "q", "skip")),
        }

    def has_page(self, name: str) -> bool:
        return name in self._pages

    def page(self, view: View, target: str, *, can_sign_out: bool) -> Page:
        """`target` is relative, such as ``job?id=812``."""
        name, _, query = target.partition("?")
        visitor = Visitor(user_name(view.rights.uid), can_sign_out)
        if name not in self._pages:
            # The usual links would lead nowhere from a deeper path.
            links = [(each.title(), "../" * name.count("/") + each, False) for each in NAVIGATION]
            return message(HTTPStatus.NOT_FOUND, "There is no such page", links=links)
        draw, names = self._pages[name]
        try:
            return draw(Visit(view, Parameters(query, names), visitor))
        except RefusalError as refusal:
            status, why = refusal.reply.status, sentence(str(refusal))
            return message(
                status, "This cannot be shown", why, "Go back to change it.", visitor=visitor
            )


def first_page(job_id: str | None) -> str:
    return address("job", id=job_id) if job_id else "jobs"


def _start(visit: Visit) -> Page:
    return redirect(first_page(visit.asked.get("job")))
