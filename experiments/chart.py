"""Draws the README's table of headline ratios as docs/speed.svg."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]

table = re.findall(r"(?m)^\| (.+) \| (.+) \| ([\d.x; ]+x) \|$", (ROOT / "README.md").read_text())
bars = [
    (f"{work}\nagainst {peer.replace('`', '')}", float(ratio.rstrip("x")))
    for work, peers, ratios in table
    for peer, ratio in zip(peers.split("; "), ratios.split("; "), strict=True)
]
names, ratios = zip(*reversed(bars), strict=True)
with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
    figure = Figure((7.5, 0.5 + 0.42 * len(bars)), layout="constrained")
    axes = figure.add_subplot(xticks=[], title="Times faster, at the same answer")
    axes.bar_label(axes.barh(names, ratios, color="#0b6e69"), fmt="%gx", padding=3)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(length=0)
    figure.savefig(ROOT / "docs/speed.svg", metadata={"Date": None, "Creator": None})
