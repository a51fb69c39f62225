"""Write 20,000 simulated ICU-Sepsis episodes of the clinicians' policy to sepsis.csv."""

import pandas as pd

from pessibench.envs import make_task

data = make_task("icu-sepsis").dataset(size=200_000)
log = pd.DataFrame(
    {
        "patient": data.episode_ids,
        "state": data.observations,
        "treatment": data.actions,
        "survived": data.rewards,
        "done": data.terminals,
    }
)
log[log["patient"] < 20_000].to_csv("sepsis.csv", index=False)
