"""Printing results as Markdown tables."""


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(value: float, target: float | None = None) -> str:
    """With the target beside it, and a mark if it falls short."""
    if target is None:
        return f"{value:.2f}x"
    return f"{value:.2f}x ({'' if value >= target else 'under '}{target:.3g})"
