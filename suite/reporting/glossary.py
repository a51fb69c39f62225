"""The definitions that report.html gives of its tables and of the terms in them."""

# The tables that the page shows after the leaderboard, with their titles.
TABLES = {
    "degradation": "The points that each agent loses from the best coverage to the worst",
    "coverage": "How well each measure of coverage predicts results, and which sweeps move it",
    "regimes": "Each agent's result in each regime",
    "published": "Measured scores beside the published ones",
    "claims": "The paper's claims",
    "gains": "Each agent's gain over the baseline",
    "selection": "How well each selector chooses hyperparameters",
    "audit": "Whether each agent's value estimate is a lower bound on the true value",
    "auc": "The normalised area under each curve",
}
SWEEPS = {
    "size": "The dataset has fewer transitions. Where tasks differ in size, a level is their mean.",
    "trajectories": "The dataset has fewer episodes.",
    "expert_share": "A fraction of the transitions comes from the expert.",
    "drop_best": "A fraction of the episodes is removed, starting with the highest returns.",
    "drop_actions": "A fraction of the actions never appears in the dataset.",
    "hole_on_path": "A fraction of the states that the optimal policy visits is removed.",
    "hole_off_path": "A fraction of the states that the optimal policy doesn't visit is removed.",
}
# The tracks of the benchmarks.
TRACKS = {
    "tables": "Tabular MDPs, which are solved exactly.",
    "features": "Exactly solved MDPs, which agents see through linear features.",
    "deep": "Continuous states and actions with a known optimum, for small networks.",
}
# The words that a group's name is made of, other than the names that an experiment gives.
GROUPS = {
    "all": "It pools every task that has normalised scores.",
    "exact tasks": "It pools the tasks whose scores are computed exactly, and not by simulation.",
    "development": "These are the tasks on which the agents' defaults were chosen.",
    "set aside": "These tasks were not used to develop any agent, or to choose its defaults.",
    "from Q*": "The data comes from the uniform policy, or from one that is derived from the "
    "optimal Q-function, Q*.",
    "without Q*": "The data comes from policies that don't know Q*, such as rules of thumb.",
    "against Q*": "The data comes from a policy that avoids the optimal actions.",
}
SELECTORS = {
    "lead": "It keeps the default, unless a lower confidence bound shows that another value is "
    "better.",
    "fqe": "It chooses the highest value under linear fitted Q-evaluation.",
    "pessimistic_value": "It chooses the highest Bellman-consistent lower bound.",
    "direct": "It chooses the highest value under a fitted value model.",
    "importance_weighted": "It chooses the highest importance-weighted estimate.",
    "doubly_robust": "It chooses the highest doubly robust estimate.",
    "cautious": "It chooses the highest doubly robust estimate minus 1.645 standard errors.",
    "bvft": "It chooses the winner of the batch value-function tournament (Xie and Jiang 2021).",
    "own_estimate": "It chooses the highest estimate by the agent itself.",
}
BEHAVIORS = {
    "random": "It takes uniformly random actions.",
    "medium-replay": "The data is an online learner's replay buffer, from its first steps until "
    "it reaches medium performance.",
    "soft-30": "It slightly favours better actions, and scores 30.",
    "medium-broad": "It is a suboptimal policy with heavy exploration noise. Half of its discrete "
    "actions are uniformly random.",
    "expert-broad": "It is the best policy with heavy exploration noise. Half of its discrete "
    "actions are uniformly random.",
    "soft-70": "It strongly favours better actions, and scores 70.",
    "stitch": "Each episode follows one of three policies, each good in only some states.",
    "medium-expert": "Half of the transitions come from medium, and half from expert.",
    "medium": "It is a suboptimal policy that scores about 50, and seldom explores.",
    "expert": "It is the best policy, and seldom explores.",
    "replay": "Each episode follows one of ten snapshots of a Q-learning run, whose ε falls from "
    "1 to 0.1.",
    "heuristics": "Each episode follows one of five deterministic rules, such as a short "
    "lookahead or a favourite action.",
    "myopic": "It favours actions with a high immediate reward, and ignores what follows.",
    "habit": "It has random preferences, which are unrelated to the rewards.",
    "avoid-best": "It seldom takes an optimal action, and is otherwise uniform.",
}
# The behaviour policies that mean something else in the continuous families.
CONTINUOUS_BEHAVIORS = {
    "replay": "Each episode follows one of six policies, which score about 0, 10, 20, 30, 40 and "
    "50. Each takes an optimal action, and adds Gaussian noise and a smooth bias of its own.",
    "medium": "It takes an optimal action, and adds Gaussian noise and a smooth bias, which lower "
    "its score to about 45.",
    "medium-expert": "Each episode follows medium or expert.",
    "expert": "It takes an optimal action, and adds Gaussian noise.",
}
_INTERVALS = {
    f"{prefix}_{end}": f"The {side} end of the 95% confidence interval of {quantity}."
    for prefix, quantity in {
        "ci": "the preceding estimate",
        "mean": "the mean",
        "iqm_gain": "the IQM of the gains",
        "new_tasks": "the gain on new task families",
        "regret": "the regret",
        "validity": "the validity",
        "slack": "the slack",
        "error": "the error",
        "drop": "the drop",
        "at_best": "the result at the best coverage",
        "at_worst": "the result at the worst coverage",
        "far_below_behavior": "the fraction of runs far below the behaviour policy",
    }.items()
    for end, side in (("low", "lower"), ("high", "upper"))
}
_ENDS = {
    f"{prefix}at_{end}": f"{quantity} at the sweep's {end} coverage."
    for prefix, quantity in {
        "": "The agent's mean result",
        "level_": "The mean level",
        "u_": "The geometric mean of u",
        "behavior_": "The behaviour policy's mean result",
    }.items()
    for end in ("best", "worst")
}
COLUMNS = {
    "agent": "A method with its hyperparameters.",
    "kind": "The agent's kind of pessimism.",
    "class": "The agent's function class: tabular, linear or a neural network (mlp).",
    "implementation": "The Python class that ran, and its solver if it has several. A method can "
    "have tabular, linear and neural implementations, and the data decides which one runs.",
    "protocol": "How hyperparameters are selected. The default protocol uses the same values for "
    "every dataset, offline selects them from each dataset alone, and oracle selects them by true "
    "scores on the other seeds.",
    "rank": "The agent's rank by its mean. A star marks the best agent, and any that is not "
    "significantly worse: the paired 95% interval of the difference includes 0, and no other "
    "agent beats it on every task.",
    "mean": "The mean result, with tasks weighted equally. A run that produced no policy counts "
    "as its task's lowest result.",
    "95% interval": "The confidence interval of the mean over new seeds or, with four or more "
    "task families at five or more levels, over new tasks. It is a t interval, widened for skewed "
    "scores. None is given for one seed, for seeds that all agree, or under the oracle protocol.",
    "regret": "The mean gap to the best agent in the same regime, which is a task, a dataset size "
    "and a behaviour policy. For a selector, it is the gap to the best grid point.",
    "max regret": "The agent's largest regret in any regime.",
    "IQM": "The interquartile mean, which is the mean of the middle half of all tasks' runs.",
    "10% CVaR": "The conditional value at risk, which is the mean of the worst tenth of all "
    "tasks' runs.",
    "% below behaviour": "The percentage of runs that score below the behaviour policy.",
    "% far below": "The percentage of runs that score over 10 points below the behaviour policy.",
    "training (s)": "The mean training time of a run in seconds, on the CPU in the manifest.",
    "grid points": "The number of hyperparameter configurations that were tried.",
    "runs": "The number of trained policies that the row summarises.",
    "failed": "The number of runs that raised an error, exceeded the time limit or diverged.",
    "seeds": "The number of seeds. In the leaderboard it is each seed's mean, shown if there are "
    "few seeds and every task has them all.",
    "task": "The environment, with its parameters.",
    "group": "A task, or several tasks that are pooled. It may be limited to one kind of "
    "behaviour policy.",
    "size": "The size of the dataset.",
    "unit": "Whether the size counts transitions or trajectories.",
    "behavior": "The behaviour policy, which collected the data. Its coverage ranges from broad "
    "(random) to narrow (expert).",
    "tied_for_best": "Whether the agent is the best in this regime, or tied with the best.",
    "source": "The source of the published score.",
    "published": "The published score.",
    "claim": "The quantity that tests one of the paper's predictions.",
    "predicted": "The range that the paper predicts for it.",
    "measured": "Its measured value.",
    "verdict": "A claim holds, or fails, if its whole interval is inside, or outside, that range.",
    "study": "The study that measures it.",
    "control": "The baseline agent with which the others are compared.",
    "gain": "The mean of the agent's result minus the baseline's, on the same datasets.",
    "data": "Whether the row is for all the datasets, or for the full ones, which no sweep has "
    "reduced.",
    "iqm_gain": "The interquartile mean of one seed's gains, averaged over the seeds.",
    "selector": "A method that selects hyperparameters from the dataset alone.",
    "rank_correlation": "Spearman's correlation between the selector's scores and the true ones.",
    "gap_to_oracle": "The oracle protocol's result minus that of the selector's choice.",
    "cells": "The number of datasets.",
    "validity": "The fraction of runs whose value estimate is at most the true value.",
    "slack": "The median of the true value minus the estimate.",
    "error": "The median absolute difference between the true value and the estimate.",
    "level": "The value of the sweep, averaged over the tasks.",
    "u": "The geometric mean of u, the measure of coverage. A higher u is worse.",
    "sweep": "The quantity that varies along a curve, or all for the mean over the sweeps.",
    "drop": "The mean result at the sweep's best coverage minus that at its worst. Those are the "
    "levels with the lowest and the highest u.",
    "far_below_behavior": "The fraction of runs, at all of the sweep's levels, that score over 10 "
    "points below the behaviour policy.",
    "tied_for_least_drop": "Whether the agent's drop is the least, or not significantly larger.",
    "tied_for_best_at_worst": "Whether the agent's result at the worst coverage is the highest, or "
    "not significantly lower.",
    "tasks": "The number of tasks.",
    "metric": "Whether results are normalised scores or raw returns.",
    "measure": "A measure of the dataset's coverage of the optimal policy.",
    "within": "The datasets over which one correlation is taken: those of a task and seed, or of "
    "one of its behaviour policies.",
    "correlation": "The mean of Spearman's correlation between the measure and the results.",
    "level_correlation": "The mean of Spearman's correlation between the measure and the sweep's "
    "level, which shows whether the sweep moves the measure.",
    "held": "The quantities that are held fixed along the curve.",
    "area": "The area under the curve divided by its width, which is its mean height.",
    **_ENDS,
    **_INTERVALS,
}
