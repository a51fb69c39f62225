"""What the page says of its tables, their columns, and the behaviours."""

#: The tables that the page shows after the leaderboard.
TABLES = {
    "regimes": "Each agent in each regime of the map",
    "published": "Our scores beside the published ones",
    "claims": "The paper's claims",
    "gains": "Each agent's gain over the baseline",
    "selection": "How well each selector chooses a setting",
    "audit": "Whether each agent's estimate of its own value is below the truth",
    "auc": "The mean height of each curve",
}
BEHAVIORS = {
    "random": "takes uniform actions",
    "medium-replay": "is a learner's buffer, from its first steps until it plays moderately",
    "soft-30": "favours better actions a little, and scores 30",
    "medium-broad": "is a flawed policy with much noise: half its discrete actions are uniform",
    "expert-broad": "is the best policy with much noise: half its discrete actions are uniform",
    "soft-70": "favours better actions strongly, and scores 70",
    "stitch": "follows one of three policies an episode, each good in only some states",
    "medium-expert": "takes half its rows from medium, and half from expert",
    "medium": "is a flawed policy that scores about 50, and seldom explores",
    "expert": "is the best policy, and seldom explores",
}
_INTERVALS = {
    f"{name}_{end}": f"the {side} end of the 95% interval of {of}"
    for name, of in {
        "ci": "the number before it",
        "regret": "the regret",
        "validity": "the validity",
        "slack": "the slack",
        "error": "the error",
    }.items()
    for end, side in (("low", "lower"), ("high", "upper"))
}
COLUMNS = {
    "agent": "a method with its settings",
    "kind": "its kind of pessimism",
    "class": "the functions that it fits: a table, linear features, or a network (mlp)",
    "protocol": "how a setting is chosen. default: one for all data. offline: from each dataset "
    "alone. oracle: by true scores on other seeds",
    "rank": "the agent's place, by its mean. A star marks the best, and those that can't be told "
    "from it: the paired 95% interval of its lead includes 0, and no rival wins on every task",
    "mean": "the mean result, with each task weighing equally. A run that gave no policy counts at "
    "its task's lowest result",
    "95% interval": "the uncertainty of the mean over new seeds or, with four or more families at "
    "five or more levels, over new tasks. It is Student's, widened for skewed scores. There is "
    "none for one seed, for seeds that all agree, or under the oracle protocol",
    "regret": "what is lost, on average, against the best in the same regime: the best agent or, "
    "for a selector, the best setting",
    "at worst": "the regret in the agent's worst regime",
    "IQM": "the interquartile mean: the mean of the middle half of all tasks' runs",
    "worst tenth": "the mean of the worst tenth of all tasks' runs",
    "% below behaviour": "the share of runs that are worse than the policy that made the data",
    "cost (s)": "the mean seconds that one run took to train, on the CPU in the manifest",
    "settings": "the number of settings that were tried",
    "runs": "the number of trained policies behind the row",
    "failed": "runs that raised an error, passed the time limit or diverged",
    "seeds": "the number of seeds or, in the leaderboard, each seed's mean where there are few "
    "and every task has them all",
    "task": "the problem",
    "group": "a task, or several together",
    "size": "the amount of data",
    "unit": "what the size counts",
    "behavior": "the policy that made the data, from random (broad) to expert (narrow)",
    "tied_for_best": "whether it is the best in this regime, or can't be told from it",
    "source": "where the published score is from",
    "published": "the published score",
    "claim": "what is measured, for one of the paper's predictions",
    "predicted": "what the paper leads one to expect",
    "measured": "what was found",
    "verdict": "holds or fails if the whole interval is on one side of the prediction",
    "study": "the study that measures it",
    "control": "the baseline that the others are compared with",
    "gain": "the mean of the agent's result less the baseline's, on the same data",
    "selector": "a way to choose a setting from the log alone",
    "rank_correlation": "Spearman's correlation between the selector's scores and the true ones",
    "gap_to_oracle": "the oracle protocol's result, less that of the selector's choice",
    "cells": "the number of datasets",
    "validity": "the share of runs whose estimate is below the true value",
    "slack": "the median of the true value less the estimate",
    "error": "the median distance between the two",
    "sweep": "what varies along the curve",
    "held": "what stays the same along it",
    "area": "the curve's mean height",
} | _INTERVALS
