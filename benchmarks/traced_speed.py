"""CPU time for one step with no compiler: ours, traced, and release 1.0's, in turns on one thread.

Usage: python benchmarks/traced_speed.py FOLDER

It writes traced.csv, for the cases of speed.py.
"""

import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from speed import CASES, MEMBERS, timer, unpack_release

ROUNDS, SECONDS_A_TURN = 3, 0.3


def measure(case, members, ours, release):
    trial = release(*case, 1, 10, "never")
    # Both of td3bc's phases are traced before the first report, which is after a tenth of them.
    steps = 20 * max(round(1000 * SECONDS_A_TURN / trial / members**0.6 / 20), 1)
    turns = [
        (release(*case, members, steps, "never"), ours(*case, members, steps, "trace"))
        for _ in range(ROUNDS)
    ]
    table = pd.DataFrame(turns, columns=["release_ms", "traced_ms"])
    name, actions, width = case
    place = {"agent": name, "task": actions, "hidden": f"2x{width}" if width else "none"}
    return place | {"members": members, **table.eval("speedup = release_ms / traced_ms").median()}


def main(folder):
    with TemporaryDirectory() as old:
        unpack_release(old)
        with (
            timer(sys.executable, "our_steps.py") as ours,
            timer(sys.executable, "our_steps.py", PYTHONPATH=old) as release,
        ):
            rows = [measure(*place, ours, release) for place in product(CASES, MEMBERS)]
    Path(folder).mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).round(3).to_csv(Path(folder, "traced.csv"), index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
