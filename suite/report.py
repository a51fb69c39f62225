"""The leaderboard and figures of a results folder."""

from pathlib import Path

from rich.console import Console

from .figures import draw_figures
from .leaderboard import as_text, leaderboard
from .results import read_curves, read_runs, write_table


def report(folder: Path) -> None:
    runs = read_runs(folder)
    board = leaderboard(runs)
    write_table(folder / "leaderboard.csv", board.round(3))
    figures = draw_figures(runs, read_curves(folder), folder)
    Console().print(as_text(board))
    print(f"Wrote {', '.join(['leaderboard.csv', *(path.name for path in figures)])} in {folder}")
