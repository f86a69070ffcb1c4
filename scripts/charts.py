"""Draws docs/charts/NAME.svg from the table that stands above it in docs/performance.md."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
COLUMNS = {
    "exchange": ["MGI", "Bulk"],
    "operators": ["MGI, ms", "cuDF, ms"],
    "tpch": ["MGI, ms", "DuckDB, ms"],
    "rails": ["2, 1, 1 and 0.5 Gbit/s"],
}
TABLE_AND_CHART = re.compile(r"((?:^\|.*\n)+)\n!\[(.*)\]\(charts/(\w+)\.svg\)", re.MULTILINE)
WIDTH, LABEL_END, LONGEST_BAR, BAR_HEIGHT, GAP = 800, 330, 380, 14, 8
OURS, THEIRS = "#0969da", "#8c959f"


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def value(cell: str) -> float:
    """A range is drawn at its upper end."""
    return float(cell.split()[-1].replace(",", ""))


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + BAR_HEIGHT - 3:.0f}"{style}>{escape(words)}</text>'


def bar(y: int, length: float, is_ours: bool, words: str) -> str:
    x = LABEL_END + GAP
    size = f'width="{length:.1f}" height="{BAR_HEIGHT - 1}"'
    rectangle = f'<rect x="{x}" y="{y}" {size} fill="{OURS if is_ours else THEIRS}"/>'
    return rectangle + text(x + length + GAP / 2, y, words)


def draw(table: str, title: str, columns: list[str]) -> str:
    head, _, *rows = [cells(line) for line in table.splitlines()]
    groups = {
        row[0]: {name: row[head.index(name)] for name in columns if row[head.index(name)]}
        for row in rows
    }
    scale = LONGEST_BAR / max(value(cell) for group in groups.values() for cell in group.values())
    shapes = [text(GAP, GAP, title, ' font-weight="bold"')]
    y = BAR_HEIGHT + 2 * GAP
    if len(columns) > 1:
        for name in columns:
            shapes.append(bar(y, BAR_HEIGHT, name.startswith("MGI"), name))
            y += BAR_HEIGHT
        y += 2 * GAP
    for label, group in groups.items():
        middle = y + (len(group) - 1) * BAR_HEIGHT / 2
        shapes.append(text(LABEL_END, middle, label, ' text-anchor="end"'))
        for name, cell in group.items():
            is_ours = name.startswith("MGI") or label.startswith("MGI")
            shapes.append(bar(y, value(cell) * scale, is_ours, cell))
            y += BAR_HEIGHT
        y += GAP
    frame = f'width="{WIDTH}" height="{y}"'
    font = 'font-family="sans-serif" font-size="12"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>'
    return "\n".join([start, f'<rect {frame} fill="white"/>', *shapes, "</svg>\n"])


def charts() -> dict[Path, str]:
    page = (DOCS / "performance.md").read_text()
    return {
        DOCS / f"charts/{name}.svg": draw(table, title, COLUMNS[name])
        for table, title, name in TABLE_AND_CHART.findall(page)
    }


if __name__ == "__main__":
    for path, chart in charts().items():
        path.write_text(chart)
