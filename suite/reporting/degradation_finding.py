"""The sentences that say which agent degrades least as coverage gets worse."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...envs.types import Array
from ..analysis.degradation import ALL_SWEEPS, Degradation, differences, tied_for_highest
from ..analysis.sampling import Sample
from ..analysis.scores import ALL_TASKS
from ..analysis.tracks import Track
from .finding import group_title, interval_text, join_names

# The published methods that the benchmark sets out to compare, one for each kind of pessimism.
# Where the first of a pair didn't run, the second, which is for networks, takes its place.
_HEADLINE_AGENTS = (("bcp", "bcp-neural"), ("cql",), ("bcq",), ("pevi", "sac-rnd"))
_MAX_NAMED = 4


def headline_agents(agents: Sequence[str]) -> list[str]:
    """Return those of the agents that stand for the kinds of pessimism."""
    present = ([name for name in names if name in agents] for names in _HEADLINE_AGENTS)
    return [names[0] for names in present if names]


def track_title(track: Track) -> str:
    """Return a track's name, with the number of its tasks if there are several."""
    count = len(track.tasks)
    if track.name == ALL_TASKS:
        return f"All {count} tasks"
    return group_title(track.name) + (f" ({count} tasks)" if count > 1 else "")


def degradation_finding(track: Track) -> list[str]:
    """Return a heading, a line on the headline agents if it adds anything, and a line on all."""
    measured, count = Degradation.by_sweep(track)[ALL_SWEEPS], len(track.curves)
    sweeps = f"mean of {count} sweeps" if count > 1 else f"along {next(iter(track.curves))}"
    heading = f"{track_title(track)}, from the best coverage to the worst ({sweeps}):"
    unit = "points" if track.metric == "score" else "in return"

    def verdict(names: Sequence[str]) -> str:
        return _verdict(measured, [track.agents.index(name) for name in names], names, unit)

    overall = verdict(track.agents)
    lines = [f"Among all {len(track.agents)} agents: " * (len(track.agents) > 2) + overall]
    headline = headline_agents(track.agents)
    if len(headline) > 1 and (text := verdict(headline)) != overall:
        lines.insert(0, f"Among {join_names(headline)}: {text}")
    return [heading, *lines]


def brief_finding(track: Track) -> str:
    """Say which of the headline agents hold up best, and which other agent ends higher, if any."""
    measured, headline = Degradation.by_sweep(track)[ALL_SWEEPS], headline_agents(track.agents)
    names = headline if len(headline) > 1 else track.agents
    sample, rows = measured.sample, [track.agents.index(name) for name in names]
    starts, ends = measured.at_best @ sample.weights, measured.at_worst @ sample.weights
    if len(names) == 1 or sample.sizes.min() == 1 or track.metric != "score":
        return degradation_finding(track)[1]

    def falls(chosen: Iterable[int]) -> str:
        best_first = sorted(chosen, key=lambda k: -ends[k])
        scores = {
            k: f"{starts[k]:z.0f}\xa0→\xa0{ends[k]:z.0f}".replace("-", "−") for k in best_first
        }
        return join_names(_shortened([f"{track.agents[k]} ({scores[k]})" for k in best_first]))

    is_tied = tied_for_highest(sample, measured.at_worst[rows])
    tied, beaten = np.array(rows)[is_tied], np.array(rows)[~is_tied]
    verb = "tie for" if len(tied) > 1 else "has"
    among = "With one method for each kind of pessimism, " * (len(names) < len(track.agents))
    sentences = [f"{among}{falls(tied)} {verb} the highest score at the worst coverage."]
    if len(beaten):
        verb, leader = "end" if len(beaten) > 1 else "ends", names[int(ends[rows].argmax())]
        sentences.append(f"{falls(beaten)} {verb} significantly below {leader}.")
    if (best := int(ends.argmax())) not in rows:
        sentences.append(f"Of all {len(track.agents)} agents, {falls([best])} ends highest.")
    return " ".join(sentences)


def _shortened(names: Sequence[str]) -> list[str]:
    """Replace the end of a long list of names by their number."""
    if len(names) <= _MAX_NAMED:
        return [*names]
    return [*names[: _MAX_NAMED - 1], f"{len(names) - _MAX_NAMED + 1} others"]


def _verdict(measured: Degradation, rows: list[int], names: Sequence[str], unit: str) -> str:
    """Say which of these agents degrades least, and which scores highest at the worst coverage."""
    sample, drops, at_worst = measured.sample, measured.drop[rows], measured.at_worst[rows]
    lost, ends = drops @ sample.weights, at_worst @ sample.weights
    # Raw returns can be too small for one decimal place.
    spec = "z.1f" if max(np.abs(ends).max(), np.abs(lost).max()) >= 2 else "z.3f"
    k, highest = int(lost.argmin()), int(ends.argmax())
    fall = f"loses {lost[k]:{spec}} {unit}, from {ends[k] + lost[k]:{spec}} to {ends[k]:{spec}}"
    if len(names) == 1:
        return f"{names[k]} {fall}."
    if sample.sizes.min() == 1:
        return (
            f"{names[k]} has the least drop. It {fall}. At the worst coverage {names[highest]} has "
            f"the highest mean, {ends[highest]:{spec}}. "
            "One seed can't show that either lead is real."
        )
    tied, lead = _lead(sample, -drops, names, "less", spec)
    who = (
        f"{tied} tie for degrading least. {names[k]}" if tied else f"{names[k]} degrades least. It"
    )
    text = f"{who} {fall}, which is {lead}."
    tied, lead = _lead(sample, at_worst, names, "more", spec)
    who = f"{tied} tie, and {names[highest]}" if tied else f"{names[highest]} is best, and"
    return f"{text} At the worst coverage {who} scores {ends[highest]:{spec}}, {lead}."


def _lead(
    sample: Sample, values: Array, names: Sequence[str], word: str, spec: str
) -> tuple[str, str]:
    """Name the agents that tie for the highest mean, if any do, and describe the leader's lead.

    The lead is over the next of those that tie or, if none does, over the next agent.
    """
    first, *others = np.argsort(-values @ sample.weights, kind="stable")
    is_tied = tied_for_highest(sample, values)
    tied = [names[first], *(names[k] for k in others if is_tied[k])]
    rival = next((k for k in others if is_tied[k]), others[0])
    lead, low, high = (part[first, rival] for part in differences(sample, values))
    who = join_names(_shortened(tied)) if len(tied) > 1 else ""
    return who, f"{lead:{spec}} {word} than {names[rival]}{interval_text(low, high, spec)}"
