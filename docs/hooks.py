"""Lets the pages link to the rest of the repository, which the site does not hold."""

import posixpath
import re

LINK = re.compile(r"\[([^\]\n]+)\]\((\.\./[\w./-]+)(?:#[\w-]+)?\)")


def on_page_markdown(markdown, page, **_):
    """Replaces each link that leaves `docs` with its text and the file's path."""

    def replace(link):
        path = posixpath.normpath(posixpath.join("docs", posixpath.dirname(page.file.src_uri), link[2]))
        if path.startswith("docs/"):
            return link[0]
        return f"`{path}`" if link[1] == path else f"{link[1]} (`{path}`)"

    return LINK.sub(replace, markdown)
