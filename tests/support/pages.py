"""Reads a page as a person would, with no browser."""

from collections import namedtuple
from html.parser import HTMLParser

HOSTILE = "<script>alert(1)</script>\"'><img src=x onerror=alert(2)>{{7*7}}&amp;\u202e=1+1"
AS_SHOWN = HOSTILE.replace("\u202e", r"\u202e")

Link = namedtuple("Link", "text address")


class Read(HTMLParser):
    """Its `text`, its `links`, its `tags`, and the `rows` of each of its `tables`, by its name."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.links, self.tables = html, [], [], {}
        self._pieces, self._starts, self._rows = [], {}, None
        self.feed(html)
        self.text = self._since(0)

    def link(self, text):
        return next(link.address for link in self.links if link.text == text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._starts[tag] = len(self._pieces), (attributes := dict(attributes))
        self._pieces.append("" if tag in ("span", "a") else " ")
        if attributes.get("role") == "region":
            self._rows = self.tables[attributes["aria-label"]] = []
        elif tag == "tr":
            self._rows.append([])

    def handle_data(self, data):
        if self.tags[-1:] not in (["style"], ["script"]):
            self._pieces.append(data)

    def handle_endtag(self, tag):
        start, attributes = self._starts.get(tag, (0, {}))
        if tag == "a":
            self.links.append(Link(self._since(start), attributes["href"]))
        elif tag in ("td", "th"):
            self._rows[-1].append(self._since(start))
        elif tag == "thead":
            self._headings = self._rows.pop()
        elif tag == "tbody":
            self._rows[:] = [dict(zip(self._headings, row, strict=True)) for row in self._rows]

    def _since(self, start):
        return " ".join("".join(self._pieces[start:]).split())
