"""The options that say how a table is read, which `compare` and `inspect` share."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

if TYPE_CHECKING:
    from ...envs.io.tables.files import Dialect
    from ...envs.io.tables.roles import Roles

Episode = Annotated[str | None, Option(help="The column of episode names.")]
Step = Annotated[str | None, Option(help="The column that orders an episode's rows.")]
Action = Annotated[str | None, Option(help="The action's column, or columns: a,b.")]
Reward = Annotated[str | None, Option(help="The column of rewards.")]
Terminal = Annotated[str | None, Option(help="The column that says an episode ended.")]
Timeout = Annotated[str | None, Option(help="The column that says it was cut short.")]
Propensity = Annotated[
    str | None, Option(help="The logged action's probability: a column, 0.5, or a=0.9,b=0.1.")
]
Allowed = Annotated[str | None, Option(help="The column of allowed actions, as in wait|call.")]
Features = Annotated[str | None, Option(help="The state's columns.  [default: the rest]")]
Ignore = Annotated[str | None, Option(help="Columns to leave out: a,b.")]
Categorical = Annotated[str | None, Option(help="Columns whose numbers are labels.")]
ActionKind = Annotated[Literal["discrete", "continuous"] | None, Option()]
CutShort = Annotated[
    bool, Option("--cut-short", help="With no terminal column: no episode really ended.")
]
Separator = Annotated[
    str | None, Option(help="Between columns, or 'tab'.  [default: found from the file]")
]
Decimal = Annotated[str | None, Option(help="The decimal mark, where 1.250 could mean either.")]
Encoding = Annotated[str | None, Option(help="The file's encoding, if it is not Unicode.")]
Sheet = Annotated[str | None, Option(help="The workbook's sheet that holds the log.")]
SkipLines = Annotated[int, Option(min=0, help="Lines before the header.")]
_LISTS = ("action", "features", "ignore", "categorical", "candidate")


def names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",")]


def reading(given: Mapping[str, Any]) -> tuple["Roles", "Dialect"]:
    """From a command's arguments, by name."""
    from ...envs.io.tables.files import Dialect
    from ...envs.io.tables.roles import Roles

    def own(kind: Any) -> dict[str, Any]:
        found = {field.name: given[field.name] for field in fields(kind) if field.name in given}
        return {key: names(value) or () if key in _LISTS else value for key, value in found.items()}

    return Roles(**own(Roles)), Dialect(**own(Dialect))
