"""Write Thornton's (2008) experiment in Malawi to hiv.csv. It needs `pip install causaldata`.

People who had been tested for HIV drew an offer at random: nothing, or a voucher that was paid if
they came to collect their results.
"""

from causaldata import thornton_hiv

people = thornton_hiv.load_pandas().data.dropna(subset=["villnum", "any", "got"])
log = people.assign(
    village=people["villnum"].astype(int),
    offer=people["any"].map({0: "nothing", 1: "voucher"}),
    collected=people["got"].astype(int),
).rename(columns={"distvct": "distance", "tinc": "amount"})
log[["village", "distance", "age", "offer", "amount", "collected"]].to_csv("hiv.csv", index=False)
