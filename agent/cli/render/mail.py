"""A report as the text of a mail. It has no tables, since a reader's font may be proportional."""

import textwrap

from agent.advice.recent import Recent
from agent.advice.report import Report
from agent.advice.requests import joined_options
from agent.advice.submission import told
from agent.errors import printable
from agent.formats.words import zoned_time
from agent.pages.links import address
from agent.runs.ids import array_of
from agent.summaries.report import advice_of, facts_of, odd_nodes, title_of

WIDTH = 76


def mail_of(report: Report, recent: Recent | None, web_url: str | None, *, is_array: bool) -> str:
    """`is_array` says that the mail is of a whole array, of which the report may have one task."""
    findings, remark = advice_of(report.parts)
    sentences = filter(None, [*(finding.text for finding in findings), remark, odd_nodes(report)])
    facts = (f"{fact.label}: {fact.text}" for fact in facts_of(report, zoned_time))
    paragraphs = [
        _wrapped(title_of(report)),
        "\n".join(["Advice:", *(_wrapped(f"- {each}", "  ") for each in sentences)]),
    ]
    if is_array and not report.is_array:
        paragraphs.insert(1, "This is the only task of the array that is known so far.")
    if options := " ".join(joined_options(report.parts)):
        paragraphs.append(f"For the next submission, if it does the same work:\n  {options}")
    if recent:
        paragraphs.append(_wrapped(recent.text))
    paragraphs.append("\n".join(_wrapped(fact, "  ") for fact in facts))
    if web_url:
        paragraphs.append(
            f"Its charts, programs and steps:\n  {web_url}/{_page_of(report, is_array)}"
        )
    return "\n\n".join(paragraphs) + "\n"


def _page_of(report: Report, is_array: bool) -> str:
    runs = report.runs
    job = told(runs, "array_id") or told(runs, "job")
    return address("job", id=array_of(job) if is_array else job, cluster=told(runs, "cluster"))


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(printable(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False)
