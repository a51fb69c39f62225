"""What several commands share."""

import shlex
import sys
from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Workers = Annotated[
    int | None, Option(min=0, help="Ray workers, or 0 for no Ray.  [default: one a core]")
]


def command_line() -> str:
    return shlex.join(["pessibench", *sys.argv[1:]])
