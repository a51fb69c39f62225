"""Run as a script: once its input closes, end the given processes and delete the given folder.

Ray's agents would outlive a killed driver by a minute, trying to report the death.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def main(folder: str, *ids: str) -> None:
    processes = []
    for process_id in map(int, ids):
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(process_id))  # which knows if its id is reused
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
