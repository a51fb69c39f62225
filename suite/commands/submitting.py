"""What `pessibench submit` does: run one method on the benchmark, and rank it against the rest."""

import gzip
import json
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ...algorithms.registry import agents_in
from ...envs.errors import InputError, unknown
from ..analysis.gains import leads_of
from ..analysis.scores import scored
from ..config.experiment import Experiment
from ..config.experiment_file import experiment_from
from ..storage.benchmark import PUBLISHED
from ..storage.output_folder import OutputFolder, writing_to
from ..storage.results import MANIFEST, read_manifest, read_runs
from ..storage.submission import Submission, Track
from ..study import EXPERIMENT_FILE
from . import running

_TABLES = ("runs.csv", "timings.csv")


def submit(
    file: Path,
    *,
    name: str | None,
    settings: Sequence[str],
    track: Track,
    settings_tried: int,
    tuned_on: str,
    out: Path | None,
    workers: int | None,
    command: str,
) -> int:
    """Returns the exit status."""
    name = _agent_name(file, name)
    text = _experiment_text(file, name, settings, track)
    experiment = experiment_from(tomllib.loads(text), file.with_name("submission.toml"))
    if len(experiment.agents) > 1 or experiment.agents[0].setting:
        raise InputError("a submission has one setting for all cells, and so no grid")
    entry, out = experiment.agents[0], out or Path("submissions", name)
    files = {EXPERIMENT_FILE: text.encode(), **_sources(file, experiment)}
    if out.resolve() == file.parent.resolve():  # the method is in its place already
        files = {EXPERIMENT_FILE: files[EXPERIMENT_FILE]}
    OutputFolder(out).require_free([*_changed(files, out), MANIFEST])
    results = Path("results", f"submitted-{name}")
    experiment = replace(experiment, name=name, beside=PUBLISHED)
    status = running.run(experiment, results, workers, None, "cpu", command)
    if status == running.STOPPED_STATUS:
        return status
    stated = Submission(
        agent=entry.label,
        description=" ".join((type(entry.agent).__doc__ or "").split("\n\n")[0].split()),
        track=track,
        settings_tried=settings_tried,
        tuned_on=tuned_on,
    )
    manifest = read_manifest(results) | {"submission": stated.model_dump()}
    files |= {f"{table}.gz": _rows_of(entry.label, results / table) for table in _TABLES}
    files[MANIFEST] = json.dumps(manifest, indent=1).encode() + b"\n"
    with writing_to(out) as output:
        for path in _changed(files, out):
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            output.write(path, files[path])
    _print_leads(entry.label, results, experiment)
    print(f"The submission is in {out}. `pessibench verify {out} --run-code` checks it.")
    return status


def _agent_name(file: Path, given: str | None) -> str:
    names = agents_in(file)
    if given is None and len(names) > 1:
        raise InputError(f"{file} registers {', '.join(names)}. Choose one with --agent")
    if given not in (None, *names):
        raise InputError(f"{file}: {unknown('agent', str(given), names)}")
    name = given or names[0]
    if Path(name).name != name or name.startswith("."):
        raise InputError(f"{name!r} can't name a folder. Register the agent under another name")
    return name


def _experiment_text(file: Path, name: str, settings: Sequence[str], track: Track) -> str:
    only = [] if track == "all" else [f'only = "{track}"']
    quoted = (json.dumps(text, ensure_ascii=False) for text in (name, file.name))
    table = ["[[agents]]", "name = {}\nfile = {}".format(*quoted)]
    for setting in settings:
        try:
            is_one = len(tomllib.loads("\n".join([*table, setting]))) == 1 and "\n" not in setting
        except tomllib.TOMLDecodeError:
            is_one = False
        if not is_one:
            raise InputError(
                f"--set {setting}: give each setting once, as a line of TOML, such as "
                """penalty=0.3 or 'scored="greedy"'"""
            )
        if setting.partition("=")[0].strip() in ("tasks", "label"):
            raise InputError(f"--set {setting}: that is no setting of the method")
        table.append(setting)
    return "\n".join(["version = 1", 'extends = "core"', *only, "", *table, ""])


def _sources(file: Path, experiment: Experiment) -> dict[str, bytes]:
    """The method's file, and those beside it that it imports. No other file is copied."""
    home = file.resolve().parent
    return {
        Path(module.path).relative_to(home).as_posix(): module.text
        for name, module in experiment.code.modules.items()
        if name in sys.modules and name != "__main__" and Path(module.path).is_relative_to(home)
    }


def _changed(files: dict[str, bytes], out: Path) -> list[str]:
    return [
        n for n, data in files.items() if not (out / n).is_file() or (out / n).read_bytes() != data
    ]


def _rows_of(agent: str, path: Path) -> bytes:
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    text = rows[rows["agent"] == agent].to_csv(index=False, lineterminator="\n")
    return gzip.compress(text.encode(), mtime=0)


def _print_leads(agent: str, results: Path, experiment: Experiment) -> None:
    runs = scored(read_runs(results))
    for track in dict.fromkeys(task.groups[0] for task in experiment.tasks if task.groups):
        tasks = [task.label for task in experiment.tasks if track in task.groups]
        if len(leads := leads_of(agent, runs[runs["task"].isin(tasks)])):
            print(f"\nOn {track}: {agent}'s mean less each rival's, with a paired 95% interval")
            print(leads.to_string(index=False, float_format="{:.1f}".format))
