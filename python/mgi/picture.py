"""Draws a topology, or a plan's load on it, as SVG. The colours are those of `mgi plan --svg`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import TYPE_CHECKING

from mgi import arguments
from mgi.errors import InvalidError
from mgi.layout import Layout, Node, around_host, fits, neighbours_of, thin_out

if TYPE_CHECKING:
    from mgi.plan import EdgeUse
    from mgi.topology import Edge, Topology, Vertex

FILLS = {
    "gpu": "#bfe08f", "nvswitch": "#e3f0cf", "pcie_switch": "#eeeeee", "cpu": "#c6dbef",
    "nic": "#e2d4ee", "network": "#f3ecf9",
}  # fmt: skip
NOUNS = {
    "gpu": "GPU", "nvswitch": "NVSwitch", "pcie_switch": "PCIe switch", "cpu": "CPU", "nic": "NIC",
}  # fmt: skip
# Each load band's minimum utilisation, name, colour and line width.
BANDS = (
    (0.995, "full", "#c81e1e", 2.5),
    (0.5, "half or more", "#e08a00", 2.0),
    (1e-9, "under half", "#2b7bba", 1.5),
    (0.0, "idle", "#b8b8b8", 1.0),
)
MARGIN, BOX_HEIGHT, ROW_HEIGHT, LINE_HEIGHT = 16, 22, 76, 17
# SVG cannot measure text. This is a generous character width, as a fraction of the font size.
LETTER_WIDTH = 0.62
MAX_LETTERS = 18

Point = tuple[float, float]
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Line:
    """All edges between two vertices. The tooltip lists them."""

    edge: Edge
    interest: float
    colour: str
    width: float
    label: str
    tip: str
    dashes: str = "none"


def count(number: int, kind: str) -> str:
    noun = NOUNS.get(kind, kind)
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def draw(
    topology: Topology, host: str | None, title: str, uses: Sequence[EdgeUse] | None = None
) -> str:
    interest: dict[str, float] = defaultdict(float)
    for use in uses or ():
        for id in (use.edge.source, use.edge.destination):
            interest[id] = max(interest[id], _interest(use))
    vertices, caption = _choose(topology, host, interest)
    ids = {vertex.id for vertex in vertices}
    shown = [i for i, e in enumerate(topology.edges) if e.source in ids and e.destination in ids]

    links: dict[frozenset[str], list[int]] = defaultdict(list)
    for i in shown:
        links[frozenset((topology.edges[i].source, topology.edges[i].destination))].append(i)
    lines = [
        _rate_line([topology.edges[i] for i in link])
        if uses is None
        else _load_line([uses[i] for i in link])
        for link in links.values()
    ]

    has_hosts = len({vertex.host for vertex in vertices} - {None}) > 1
    names = {v.id: _short(v.id if has_hosts else v.id.removeprefix(f"{v.host}/")) for v in vertices}
    widths = {id: _text_width(name, 11) + 12 for id, name in names.items()}
    layout = Layout(vertices, [topology.edges[i] for i in shown], widths)

    canvas = Canvas(layout)
    for vertex in vertices:
        canvas.add_vertex(vertex, names[vertex.id])
    for line in sorted(lines, key=lambda line: -line.interest):
        canvas.add_line(line)
    if uses is None:
        legend = [("GB/s each way; ~ is assumed", "#555555")]
    else:
        legend = [("Load/rate in GB/s, in the fuller direction:", "#555555")]
        legend += [(name, colour) for _, name, colour, _ in BANDS]
    return canvas.finish([[(title, "#000000")], *([(text, "#555555")] for text in caption), legend])


def _choose(
    topology: Topology, host: str | None, interest: dict[str, float]
) -> tuple[Sequence[Vertex], list[str]]:
    """Returns the vertices to draw, and caption lines that say what was left out."""
    vertices: Sequence[Vertex] = topology.vertices
    if host is not None and host not in topology.hosts:
        like = arguments.hint(host, topology.hosts)
        raise InvalidError(f"host is {host!r}, which is none of the topology's `hosts`{like}")
    if host is None and fits(vertices):
        return vertices, []
    caption = []
    neighbours = neighbours_of(topology.edges)
    if len(topology.hosts) > 1:
        if host is None:
            host = max((v for v in vertices if v.host), key=lambda v: interest[v.id]).host
        vertices = around_host(vertices, neighbours, str(host))
        caption.append(
            f"Host {_short(str(host))} is drawn, of {len(topology.hosts)}; "
            "to_svg(host=...) draws another."
        )
    kept = thin_out(vertices, neighbours, interest)
    before, after = Counter(v.kind for v in vertices), Counter(v.kind for v in kept)
    if cuts := [f"{after[k]} of {count(n, k)}" for k, n in before.items() if after[k] < n]:
        caption.append(f"Only {' and '.join(cuts)} are drawn.")
    return kept, caption


def _interest(use: EdgeUse) -> float:
    """Rounded, so that of hosts with equal loads the first is drawn."""
    return 3 if use.has_failed else round(use.share, 3) + use.is_bottleneck


def _rate_line(edges: Sequence[Edge]) -> Line:
    edge = max(edges, key=lambda edge: edge.gb_per_s)
    rates = dict.fromkeys(f"{'~' * it.assumed}{it.gb_per_s:.4g}" for it in edges)
    label = ", ".join(rates) + " one way" * all(it.source == edge.source for it in edges)
    colour, width = ("#4d8c00", 1.5) if edge.kind == "nvlink" else ("#666666", 1.0)
    return Line(edge, edge.gb_per_s, colour, width, label, "\n".join(map(str, edges)))


def _load_line(uses: Sequence[EdgeUse]) -> Line:
    use = max(uses, key=lambda use: (use.has_failed, use.share))
    tip = "\n".join(
        f"{it.edge}: {'failed' if it.has_failed else f'carries {it.gb_per_s:.4g}'}" for it in uses
    )
    if use.has_failed:
        return Line(use.edge, _interest(use), "#000000", 1.0, "failed", tip, "2 3")
    _, name, colour, width = next(band for band in BANDS if use.share >= band[0])
    figures = (f"{x:.0f}" if x >= 10 else f"{x:.2g}" for x in (use.gb_per_s, use.edge.gb_per_s))
    return Line(use.edge, _interest(use), colour, width, "/".join(figures) * (name != "idle"), tip)


def _short(name: str) -> str:
    """Shortens the middle, since names differ most at their ends. The tooltip has it in full."""
    return name if len(name) <= MAX_LETTERS else f"{name[:6]}…{name[7 - MAX_LETTERS :]}"


def _text_width(text: str, size: int) -> float:
    return size * sum(LETTER_WIDTH if letter.isascii() else 1 for letter in text)


def _on_curve(points: Sequence[Point], t: float) -> Point:
    """A point of a Bézier curve."""
    while len(points) > 1:
        points = [(x + t * (u - x), y + t * (v - y)) for (x, y), (u, v) in pairwise(points)]
    return points[0]


class Canvas:
    """An SVG with no style sheet or ids, which would leak into the rest of a notebook."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.lines: list[str] = []
        self.shapes: list[str] = []
        self.taken: list[Box] = []  # Occupied by vertices and labels.
        self.reached: list[Point] = []

    def add_vertex(self, vertex: Vertex, name: str) -> None:
        node = self.layout.nodes[vertex.id]
        x, y = node.x, node.row * ROW_HEIGHT
        left, top = x - node.width / 2, y - BOX_HEIGHT / 2
        self.taken.append((left, top, left + node.width, top + BOX_HEIGHT))
        self.shapes.append(
            f"<g><title>{escape(str(vertex))}</title>"
            f'<rect x="{left:.1f}" y="{top:.1f}" width="{node.width:.1f}" height="{BOX_HEIGHT}" '
            f'rx="{11 if vertex.kind in ("network", "nvswitch") else 3}" stroke="#666666" '
            f'fill="{FILLS[vertex.kind]}" stroke-dasharray="{"4 3" if vertex.down else "none"}"/>'
            f'<text x="{x:.1f}" y="{y + 4}" font-size="11">{escape(name)}</text></g>'
        )

    def add_line(self, line: Line) -> None:
        """Lines added earlier are drawn on top, and their labels are placed first."""
        route = self.layout.route(line.edge)
        if route[0].row == route[-1].row:
            curves = [self._across(route[0], route[-1], line.edge.kind == "xpi")]
        else:
            points = [(node.x, node.row * ROW_HEIGHT) for node in route]
            curves = [
                [(x, y + BOX_HEIGHT / 2), (u, v - BOX_HEIGHT / 2)]
                for (x, y), (u, v) in pairwise(points)
            ]
        path = " ".join(
            f"{'L' if i else 'M'}{x:.1f},{y:.1f} {'C' if len(rest) > 1 else 'L'}"
            + " ".join(f"{u:.1f},{v:.1f}" for u, v in rest)
            for i, ((x, y), *rest) in enumerate(curves)
        )
        self.reached += [_on_curve(curve, 0.5) for curve in curves]
        self.lines.append(
            f'<path d="{path}" stroke="{line.colour}" stroke-width="{line.width}" '
            f'stroke-dasharray="{line.dashes}"><title>{escape(line.tip)}</title></path>'
        )
        if line.label:
            self._label(line, [_on_curve(c, t) for t in (0.5, 0.3, 0.7, 0.16) for c in curves])

    def _across(self, left: Node, right: Node, may_be_straight: bool) -> list[Point]:
        """Longer arcs rise higher, so that arcs do not hide each other."""
        y: float = left.row * ROW_HEIGHT
        between = (s.row == left.row and left.x < s.x < right.x for s in self.layout.nodes.values())
        if may_be_straight and not any(between):
            return [(left.x + left.width / 2, y), (right.x - right.width / 2, y)]
        y -= BOX_HEIGHT / 2
        rise = 14 + (right.x - left.x) * 0.26
        if left.row:
            rise = min(rise, ROW_HEIGHT - BOX_HEIGHT)
        return [(left.x, y), (left.x, y - rise), (right.x, y - rise), (right.x, y)]

    def _label(self, line: Line, places: Sequence[Point]) -> None:
        """A label with no room is left out. The tooltip has its figures."""
        half = _text_width(line.label, 9) / 2 + 1.5
        for x, y in places:
            left, top, right, bottom = box = (x - half, y - 5.5, x + half, y + 5.5)
            if all(right < a or bottom < b or left > c or top > d for a, b, c, d in self.taken):
                self.taken.append(box)
                self.shapes.append(
                    f'<g pointer-events="none"><rect x="{left:.1f}" y="{top:.1f}" '
                    f'width="{2 * half:.1f}" height="11" fill="#ffffff"/>'
                    f'<text x="{x:.1f}" y="{y + 3:.1f}" font-size="9" fill="{line.colour}">'
                    f"{line.label}</text></g>"
                )
                return

    def finish(self, caption: Sequence[Sequence[tuple[str, str]]]) -> str:
        """Returns the SVG. Each caption line is a sequence of (text, colour)."""
        corners = self.reached + [point for box in self.taken for point in (box[:2], box[2:])]
        xs, ys = zip(*corners, strict=True)
        widths = [sum(_text_width(text, 11) for text, _ in pieces) for pieces in caption]
        width = max(max(xs) - min(xs), *widths) + 2 * MARGIN
        middle, top = (min(xs) + max(xs)) / 2, min(ys) - MARGIN
        height = max(ys) - top + MARGIN + 8 + LINE_HEIGHT * len(caption)
        left = middle - width / 2
        texts = [
            f'<text x="{middle:.1f}" y="{max(ys) + 8 + LINE_HEIGHT * (i + 1):.1f}" font-size="12">'
            + "\u2002".join(f'<tspan fill="{c}">{escape(text)}</tspan>' for text, c in pieces)
            + "</text>"
            for i, pieces in enumerate(caption)
        ]
        return "\n".join([
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
            f'viewBox="{left:.0f} {top:.0f} {width:.0f} {height:.0f}" text-anchor="middle" '
            'font-family="Helvetica, Arial, sans-serif" style="max-width: 100%; height: auto">',
            f'<rect x="{left:.0f}" y="{top:.0f}" width="100%" height="100%" fill="#ffffff"/>',
            '<g fill="none">', *reversed(self.lines), "</g>", *self.shapes, *texts, "</svg>\n",
        ])  # fmt: skip
