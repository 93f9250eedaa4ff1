"""Load time against the length of the history."""

import matplotlib.pyplot as plt
from matplotlib.ticker import StrMethodFormatter


def draw(curve, path):
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for name in next(iter(curve.values())):
        axes.loglog(list(curve), [results[name].ms for results in curve.values()], "o-", label=name)
    axes.set(xlabel="appends in the session", ylabel="load, ms")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path, metadata={"Creator": None, "Date": None})
