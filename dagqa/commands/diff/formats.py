"""Shows a review in a terminal, as Markdown for a pull request, or as one HTML page with the changed graphs."""

from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files
from typing import TYPE_CHECKING

from dagqa.commands.diff.review import Change, DagChange, Review
from dagqa.findings import Finding
from dagqa.phrases import count, one_line, printable, shortened
from dagqa.reports.markdown import LONGEST, fenced
from dagqa.reports.terminal import Style, inert
from dagqa.results import DagResult

if TYPE_CHECKING:
    from dagqa.reports.html.graph import Graph

_COLOURS = {"+": "passed", "-": "error", "!": "warning"}


def terminal(review: Review, style: Style) -> str:
    def coloured(line: str) -> str:
        return style(line, _COLOURS[line[0]]) if line[0] in _COLOURS else line

    lines = []
    for dag in review.dags:
        lines += [style(_heading(dag), "bold"), *(f"  {coloured(line)}" for line in _lines(dag)), ""]
    lines += [f"{style('Not compared:', 'warning')} {one_line(gap)}" for gap in review.gaps]
    lines += [f"{style('Note:', 'bold')} {one_line(note)}" for note in review.notes]
    return inert([*lines, style(one_line(review.headline), "bold")])


def markdown(review: Review) -> str:
    """All that comes from the project stands inside fences, where it cannot be markup, a link or a mention."""
    summary = [review.headline, *(f"Not compared: {gap}" for gap in review.gaps), *review.notes]
    blocks = ["## dagqa diff", fenced(shortened("\n".join(map(one_line, summary)), LONGEST // 4))]
    room = LONGEST - sum(map(len, blocks))
    for number, dag in enumerate(review.dags):
        block = fenced(shortened("\n".join([f"@@ {_heading(dag)} @@", *_lines(dag)]), LONGEST // 4), "diff")
        if (room := room - len(block) - 2) < 0:
            blocks.append(f"The log has {count(len(review.dags) - number, 'more DAG')}.")
            break
        blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def html(review: Review) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    style = files("dagqa.reports.html").joinpath("page", "page.css").read_text("utf-8")
    return environment.get_template("page.html.j2").render(review=review, graph_of=_graph, style=Markup(style))


BY_SUFFIX: dict[str, Callable[[Review], str]] = {".md": markdown, ".html": html}


def _heading(dag: DagChange) -> str:
    return one_line(f"{dag.dag_id}  {dag.status}  {dag.path}")


def _lines(dag: DagChange) -> Iterator[str]:
    """Each starts with its sign, as in a diff."""
    yield from (f"! Risky: {one_line(risk)}" for risk in dag.risks)
    yield from _of_changes(dag.changes)
    if dag.data_title:
        yield f"= {one_line(dag.data_title)}"
        yield from _of_changes(dag.data)


def _of_changes(changes: Iterable[Change]) -> Iterator[str]:
    for change in changes:
        yield f"{change.sign} {one_line(change.title)}"
        yield from (f"{line[0]}    {one_line(line[1:])}" for line in change.lines)


def _graph(dag: DagChange) -> "tuple[Graph, list[str]] | None":
    """Return both versions' tasks in one graph, and the status of each of its links."""
    from dagqa.reports.html.graph import draw

    touched = {task for edge, status in dag.edges.items() if status for task in edge}
    marked = tuple(task for task, status in dag.tasks.items() if status or task in touched)
    focus = Finding(check="", rule="", severity="warning", message="", fix="", path=dag.path, line=1, tasks=marked)
    graph = draw(DagResult(dag.dag_id, dag.path, "not-verified", tasks=[*dag.tasks], edges=[*dag.edges]), [focus])
    if graph is None:
        return None
    drawn = {node.task_id for node in graph.nodes}
    return graph, [status for edge, status in dag.edges.items() if drawn.issuperset(edge)]
