"""Sweeps the density of a forest, and plots how much of it burns. Needs matplotlib."""

from collections import defaultdict
from statistics import mean

from matplotlib.figure import Figure

from minga import Project, sweep

jobs = sweep({"density": [0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8], "seed": range(3)})
burnt: dict[float, list[float]] = defaultdict(list)
for job in Project().submit("wildfire", jobs, batch="densities").as_completed():
    burnt[float(job.args[0])].append(float(job.output("out").read_text()))

densities = sorted(burnt)
shares = [mean(burnt[density]) for density in densities]
for density, share in zip(densities, shares, strict=True):
    print(f"At a density of {density}, {share:.0%} burns")

figure = Figure()
axes = figure.add_subplot(xlabel="Density of the forest", ylabel="Share of trees that burn")
axes.plot(densities, shares, marker="o")
figure.savefig("wildfire.png")
