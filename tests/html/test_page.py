import html
import json
import re
from itertools import pairwise

import pytest

from dagqa.reports.html import View, render
from dagqa.reports.html.graph import MOST_TASKS, draw
from dagqa.results import DagResult, FileResult, Outcome, Results
from tests.support.browser import chromium
from tests.support.report_results import filled_with, finding, many_dags

MARKUP = '"\'></script></title></style><img src=x onerror="document.title=1"><b id=leak>{{7*7}}'

# The report's policy allows no script but its own, so a page around it does the clicking.
DRIVER = """<!doctype html><iframe src="report.html" width="1300" height="900"></iframe><pre></pre><script>
document.querySelector("iframe").onload = ({ target: { contentDocument: page, contentWindow: view } }) => {
  const all = (selector) => [...page.querySelectorAll(selector)];
  const visible = (selector) => all(selector).filter((each) => each.checkVisibility()).length;
  const click = (selector) => page.querySelector(selector).click();
  const type = (text) => {
    page.getElementById("search").value = text;
    page.getElementById("search").dispatchEvent(new Event("input"));
  };
  const style = (selector) => view.getComputedStyle(page.querySelector(selector));
  const seen = {};
  STEPS
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


def drive(folder, results, steps):
    (folder / "report.html").write_text(render(results), encoding="utf-8")
    (driver := folder / "driver.html").write_text(DRIVER.replace("STEPS", steps))
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", chromium(driver, "--dump-dom"))[1]))


@pytest.fixture(scope="module")
def thousand(tmp_path_factory):
    steps = """
      seen.first = [visible("#dags .item"), visible(".finding"), visible("#dags .graph")];
      click("#dags .fold");
      seen.opened = [visible("#dags .graph"), visible("#dags .node.error"), visible("#dags .edge.loop")];
      click("#dags .footer button");
      seen.more = visible("#dags .item");
      click("[data-filter=status][value=not-verified]");
      seen.unverified = [visible("#dags .matrix td > .not-verified"), visible("#dags .matrix .failed")];
      click("[data-filter=status][value=not-verified]");
      click("[data-filter=check][value=rerun]");
      seen.reruns = [visible(".finding"), visible(".finding[data-check=rerun] .added")];
      type("DAG_0990");
      seen.searched = [visible("#dags .item"), visible(".finding")];
      click("#dags .item:not([hidden]) td a");
      seen.linked = visible("#finding-199");
      seen.signs = ["passed", "not-verified"].map((status) => style(`.matrix .sign.${status}`).borderTopStyle);
      seen.chart = [visible(".plot .band"), visible(".plot .limit"), visible(".offenders li")];
      seen.colours = [0, 1].map(() => {
        click("#theme");
        const texts = ["body", ".muted", "nav a", ".fix", "h1", ".tiles .warned dd", ".tiles .not-verified dd"];
        return [style(".card.wide").backgroundColor, ...texts.map((selector) => style(selector).color)];
      });
    """
    return drive(tmp_path_factory.mktemp("report"), many_dags(1000), steps)


def test_a_thousand_dags_are_shown_a_page_at_a_time(thousand):
    assert (thousand["first"], thousand["more"]) == ([20, 50, 0], 80)


def test_a_row_opens_to_its_graph_with_the_loop_marked(thousand):
    assert thousand["opened"] == [1, 2, 2]


def test_filters_and_links(thousand):
    assert thousand["unverified"] == [160, 0]
    assert thousand["reruns"] == [50, 50]
    assert (thousand["searched"], thousand["linked"]) == ([1, 0], 1)


def test_not_verified_differs_from_passed_in_more_than_colour(thousand):
    assert thousand["signs"] == ["none", "dashed"]


def test_a_column_shows_its_range_and_offenders(thousand):
    assert thousand["chart"] == [1, 2, 1]


def test_text_is_readable_in_light_and_dark(thousand):
    def luminance(colour):
        channels = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)]
        return 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2] + 0.05

    themes = [[luminance(colour) for colour in theme] for theme in thousand["colours"]]
    assert sorted(background > 0.5 for background, *_ in themes) == [False, True]
    assert min(max(text / back, back / text) for back, *texts in themes for text in texts) >= 4.5


def test_users_text_stays_text_and_nothing_is_loaded(tmp_path):
    steps = """
      seen.elements = all("img, #leak, [src], [href]:not([href^='#'], [href^='data:'])").length;
      seen.scripts = [all("script").length, page.documentElement.className];
      seen.loaded = view.performance.getEntriesByType("resource").length;
      seen.message = page.querySelector(".finding > p").textContent;
    """
    seen = drive(tmp_path, filled_with(MARKUP), steps)
    assert seen == {"elements": 0, "scripts": [1, "has-script"], "loaded": 0, "message": MARKUP}


def test_backticks_become_code_and_their_content_stays_text():
    assert "<p><code>&lt;b&gt;</code> \\x1b</p>" in render(filled_with("`<b>` \x1b"))


def test_a_run_with_nothing_to_show_still_has_a_verdict():
    assert "<h1>Passed</h1>" in render(Results(passed=True, mode="lint"))


def test_dags_of_one_file_each_have_their_own_rerun():
    verdicts = {"a": "not-idempotent", "b": "idempotent", "c": "not-verified"}
    results = Results(
        passed=False,
        files=[FileResult("dags/a.py", {"rerun": Outcome("failed")})],
        dags=[DagResult(dag_id, "dags/a.py", verdict) for dag_id, verdict in verdicts.items()],
        findings=[finding("rerun", "rerun-changes-output", "a")],
    )
    statuses = {row.dag.dag_id: row.statuses for row in View(results).rows}
    assert statuses == {"a": ["failed"], "b": ["passed"], "c": ["not-verified"]}


def test_of_a_huge_dag_the_part_around_the_faulty_task_is_drawn():
    tasks = [f"t{number}" for number in range(5000)]
    dag = DagResult("d", "d.py", "idempotent", tasks=tasks, edges=list(pairwise(tasks)))
    fault = finding("rerun", "r", "d", task_id="t4000")
    graph = draw(dag, [fault])
    assert (len(graph.nodes), graph.left_out) == (MOST_TASKS, 5000 - MOST_TASKS)
    assert [node.task_id for node in graph.nodes if node.mark] == ["t4000"]
    assert [node.x for node in graph.nodes] == sorted({node.x for node in graph.nodes})
