"""Recognising pessibench's files by their first bytes, where the ledger doesn't list them.

That is needed for a folder from release 1.0, a folder from a git clone, and an edited file.
"""

import re
import zlib
from fnmatch import fnmatch
from pathlib import Path

_HEAD_BYTES = 4096
_GZIP = 16 + zlib.MAX_WBITS
_RUN_TABLE = rb"task,size,behavior,sampling,expert_share,"
_RANKS = rb"(A (range of ranks is a tie|rank with \S+ is the best)|marks the best agent, and)"
_FIGURES = (
    "score_vs_*",
    "cvar_vs_*",
    "study_*",
    "*curves",
    "losses",
    "gains",
    "profiles",
    "budget",
    "audit",
    "critics",
    "regimes",
    "degradation*",
)
#: For each pattern of names, how such a file begins, with a table's quotation marks left out.
_BEGINNINGS = {
    **dict.fromkeys(("runs.csv", "runs.csv.gz", "timings.csv", "timings.csv.gz"), _RUN_TABLE),
    **dict.fromkeys(("curves.csv", "critic_errors.csv"), _RUN_TABLE),
    "critics.csv": rb"task,agent,kind,",
    "study_*.csv": rb"([a-z_]+,)+seed,",
    "study_*_summary.csv": rb"(agent|without|kind),",
    "manifest.json": rb"{\s*format_version: \d+,\s*command:",
    "auc.csv": rb"protocol,task,sweep,held,",
    "audit.csv": rb"task,agent,validity,",
    "budget.csv": rb"task,agent,tried,",
    "claims.csv": rb"claim,predicted,measured,ci_low,",
    "cvar.csv": rb"protocol,task,sweep,held,",
    "coverage.csv": rb"group,measure,within,",
    "degradation.csv": rb"group,sweep,agent,drop,",
    "degradation_pairs.csv": rb"group,sweep,agent,rival,",
    "degradation_curves.csv": rb"group,sweep,agent,position,",
    "gains.csv": rb"task,control,agent,mean,",
    "improvement.csv": rb"protocol,group,agent,rival,",
    "leaderboard.csv": rb"protocol,group,agent,iqm,",
    "profiles.csv": rb"protocol,group,agent,threshold,",
    "published.csv": rb"task,agent,source,mean,published",
    "regimes.csv": rb"task,size,behavior,agent,kind,mean,",
    "table.tex": rb"% Agents against conditions, from pessibench",
    "selection.csv": rb"selector,group,agent,regret,",
    "settings.csv": rb"task,agent,setting,mean[\s,]",
    "leaderboard.md": rb"# .*\n(\S+ )?" + _RANKS,
    "leaderboard.tex": rb"% Needs \\usepackage{booktabs}\..*" + _RANKS,
    "report.html": rb"<!doctype html>.* \xc2\xb7 pessibench</title>",
    "comparison.csv": rb"policy,episodes,estimate,ci_low,",
    "summary.txt": (
        rb"(The dataset has )?[\d,]+ transitions in [\d,]+ episodes, of which"
        rb"|[^\n]*\n\nValues are the "
    ),
    "policy.safetensors": rb".{8}{__metadata__:{((format_version:\d+,)?about:{\\agent|.*chosen-p)",
    "index.html": rb"<!doctype html>.* \xc2\xb7 pessibench</title>",
    "comparison.html": rb"<!doctype html>.* \xc2\xb7 pessibench</title>",
}
_PALETTE_PNG = rb"\x89PNG.{21}\x03"


def looks_like_ours(path: Path) -> bool:
    """Whether a regular file has a name that pessibench writes, and begins as that file would."""
    if path.suffix in (".png", ".pdf") and any(fnmatch(path.stem, name) for name in _FIGURES):
        return _is_our_figure(path)
    return any(fnmatch(path.name, n) and _begins(path, head) for n, head in _BEGINNINGS.items())


def _is_our_figure(path: Path) -> bool:
    """Figures have no signature, but pessibench's are palette PNGs beside its leaderboard."""
    if path.suffix == ".pdf" and b"/Producer (Matplotlib pdf backend" not in path.read_bytes():
        return False
    png = path.with_suffix(".png")
    return _begins(png, _PALETTE_PNG) and looks_like_ours(path.with_name("leaderboard.csv"))


def _begins(path: Path, pattern: bytes) -> bool:
    """Whether the start of a file, decompressed and without quotation marks, matches a pattern."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if path.suffix == ".gz":
        try:
            head = zlib.decompressobj(_GZIP).decompress(head, _HEAD_BYTES)
        except zlib.error:
            return False
    # Binary files count bytes from their start, so only what follows their headers is unquoted.
    fixed = {".png": len(head), ".safetensors": 8}.get(path.suffix, 0)
    head = head[:fixed] + head[fixed:].removeprefix(b"\xef\xbb\xbf").replace(b'"', b"")
    return re.match(pattern, head, re.DOTALL) is not None
