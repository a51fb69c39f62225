"""Regenerate the manual's tables.

Usage: python -m scripts.doc_tables
"""

from . import with_fresh_tables
from .formatting import ROOT

for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
    page.write_text(with_fresh_tables(page.read_text("utf-8")), "utf-8")
