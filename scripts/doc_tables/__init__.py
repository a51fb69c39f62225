"""The manual's generated tables, each between `<!-- NAME -->` and `<!-- end -->`."""

import re

from . import continuous, deep, methods, rankings, studies, timings
from .formatting import markdown

TABLES = {
    name: table
    for module in (rankings, studies, deep, continuous, timings, methods)
    for name, table in module.TABLES.items()
}


def with_fresh_tables(text: str) -> str:
    """A page's text, with each of its generated tables made again."""

    def fresh(marker: re.Match[str]) -> str:
        return f"<!-- {marker[1]} -->\n{markdown(TABLES[marker[1]]())}\n<!-- end -->"

    return re.sub(r"<!-- (\S+) -->\n.*?<!-- end -->", fresh, text, flags=re.DOTALL)
