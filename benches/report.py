"""The figures as Markdown tables, and as a chart."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from benches.tables import Duel, Growth

_SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e6, "MB"), (1e3, "KB"), (1, "B")],
}


def show(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    scales = _SCALES.get(unit, [(1, "/s" if unit == "wakes" else unit)])
    scale, name = next((pair for pair in scales if abs(value) >= pair[0]), scales[-1])
    rounded = float(f"{value / scale:.3g}")
    return f"{rounded:,g}{'' if name in ('', '/s') else ' '}{name}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def duel_table(duels: Sequence[Duel]) -> str:
    peers = list(dict.fromkeys(who for duel in duels for who in list(duel.figures)[1:]))

    def row(duel: Duel) -> list[str]:
        figures = [next(iter(duel.figures.values())), *map(duel.figures.get, peers)]
        return [
            duel.label,
            *(show(it, duel.unit) for it in figures),
            f"{duel.lead:.1f}x" if duel.lead else "",
        ]

    return _table(["scenario", "zenzip", *peers, "lead over the best"], map(row, duels))


def growth_table(title: str, by_store: dict[str, list[Growth]]) -> str:
    def row(*growths: Growth) -> list[str]:
        sizes = ", ".join(f"{size:,}" for size in growths[0].figures)
        cells = (
            " → ".join(show(value, it.unit) for value in it.figures.values()) for it in growths
        )
        return [growths[0].label, sizes, *cells]

    return _table([title, "sizes", *by_store], map(row, *by_store.values()))


def chart(duels: Sequence[Duel], path: Path) -> None:
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams |= {"svg.hashsalt": "zenzip", "svg.fonttype": "none"}
    from matplotlib import pyplot

    leads = {duel.label.replace("`", ""): duel.lead for duel in duels if duel.lead}
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.27 * len(leads)), layout="constrained")
    bars = axes.barh(list(leads), [lead - 1 for lead in leads.values()], left=1, color="#4f55d6")
    axes.bar_label(bars, [f"{lead:.1f}x" for lead in leads.values()], padding=3)
    axes.set(xscale="log", xlabel="zenzip's lead over the best peer in each scenario (1 is a tie)")
    axes.set_xticks(
        [1, 2, 5, 10, 20, 50, 100, 200], labels=map(str, [1, 2, 5, 10, 20, 50, 100, 200])
    )
    axes.set_xlim(min(1, *leads.values()), max(leads.values()) * 1.6)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
