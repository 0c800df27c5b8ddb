"""The manual's pages and links, in the checkout or as installed."""

import os
import re
from pathlib import Path


def pages_under(top):
    return [top / "README.md", top / "CHANGELOG.md", *sorted((top / "docs").glob("*.md"))]


def broken_links(top):
    """`..` is resolved as a browser does it, without following symlinks."""
    broken = []
    for page in pages_under(top):
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = Path(os.path.normpath(page.parent / file)) if file else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    return broken


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
