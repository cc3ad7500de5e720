"""A table, as text for terminals and as HTML for notebooks."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Table(NamedTuple):
    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    numeric: Collection[int] = ()  # the columns that align to the right
    footer: Sequence[str] = ()

    def text(self) -> str:
        lines = [self.header, *self.lines]
        widths = [max(map(len, column)) for column in zip(*lines)]
        pads = [str.rjust if i in self.numeric else str.ljust for i in range(len(widths))]
        body = [
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths)).rstrip()
            for line in lines
        ]
        return "\n".join(body + [""] * bool(self.footer) + list(self.footer))

    def html(self) -> str:
        from html import escape

        def row(tag: str, cells: Sequence[str]) -> str:
            sides = ["right" if i in self.numeric else "left" for i in range(len(cells))]
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{side};white-space:pre">{escape(cell)}</{tag}>'
                    for side, cell in zip(sides, cells)
                )
            )

        body = "\n".join(row("td", line) for line in self.lines)
        footer = "".join(f"\n<div>{escape(line)}</div>" for line in self.footer)
        return (
            f'<table style="font-family:monospace">\n<thead>{row("th", self.header)}</thead>\n'
            f"<tbody>\n{body}\n</tbody>\n</table>{footer}"
        )
