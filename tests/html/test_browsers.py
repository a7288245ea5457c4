"""The page in Chromium and Firefox."""

import io
import re
from itertools import pairwise

import pypdf
import pytest

from dagqa.reports.html import render
from dagqa.results import Grounds, Outcome
from tests.support.browser import Chromium, Firefox, started
from tests.support.projects import check
from tests.support.report_results import add_dag, dataset, filled_with, finding, many_dags

MARKUP = '"\'></script></title></style><img src=x onerror="document.title=1"><b id=leak>{{7*7}}'
TALLIES = "all('.tally').map((each) => each.textContent)"
PLACE = "[location.hash, scrollY, document.activeElement.outerHTML, visible('.item, .more').length]"

DAGS = """
from datetime import datetime
from pathlib import Path
from airflow import DAG
from airflow.decorators import task
from airflow.operators.trigger_dagrun import TriggerDagRunOperator

def make(dag_id, action=None, triggers=None, **options):
    with DAG(dag_id, **{"schedule": None, "catchup": False, **options}) as dag:
        if triggers:
            TriggerDagRunOperator(task_id="work", trigger_dag_id=triggers)
        else:
            task(action or (lambda: None), task_id="work")()
    globals()[dag_id] = dag

def append():
    with open("rows.txt", "a") as out:
        out.write("row\\n")
"""
PROJECT = {
    "dags/a.py": f"""{DAGS}
make("healthy", lambda: Path("rows.csv").write_text("id\\n1\\n"))
make("uncovered", lambda: Path("rows.json").write_text("[1]"))
make("twin", append)
make("ping", triggers="pong")
make("pong", triggers="ping")
make("broken", schedule="61 * * * *", start_date=datetime(2025, 1, 1))
""",
    "dags/b.py": f'{DAGS}\nmake("twin")',
    "dagqa.toml": '[[data]]\ndag = "healthy"\nfiles = "rows.csv"\nnot-null = ["id"]',
}


def small():
    results = many_dags(4)
    long_name = "a_name_without_a_break_" * 4
    chain = list(pairwise([f"step_{number}" for number in range(40)]))
    fan = [("step_39", f"leaf_{number}") for number in range(18)]
    add_dag(results, long_name, {"rerun": Outcome("not-verified", f"{long_name} could not run.")}, edges=chain + fan)
    results.findings.append(finding("rerun", "suspicion", long_name, severity="warning", task_id="leaf_17"))
    results.dags[1].evidence = Grounds(["out/day.csv"], {"staging.csv": "scratch"}, ["load (dags/a.py:9)"], ["in.csv"])
    results.dags[1].skipped = ["notify"]
    results.data += [dataset(f"file{number}.json", f"column{number}", "-3") for number in range(11)]
    return results


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    real = check(tmp_path_factory.mktemp("project"), PROJECT, select=("load", "cycles", "rerun", "data"))
    every = {"many": many_dags(250), "small": small(), "markup": filled_with(MARKUP), "real": real}
    for name, results in every.items():
        (folder / f"{name}.html").write_text(render(results), encoding="utf-8")
    return {name: (folder / f"{name}.html").as_uri() for name in every}


@pytest.fixture(scope="module", params=[Chromium, Firefox])
def browser(request, tmp_path_factory):
    with started(request.param, tmp_path_factory.mktemp("profile")) as running:
        yield running


def test_each_dag_shows_its_own_result(browser, pages):
    browser.open(pages["real"])
    rows = browser.run("""all('#dags .item').map((row) => [
        row.querySelector('.fold').lastChild.data + ' ' + row.querySelector('code').textContent,
        [...row.querySelectorAll('td[data-label] .sign')].map((sign) => sign.textContent).join(''),
    ])""")
    signs = dict(rows)
    assert [signs[f"{name} dags/a.py"][1] for name in ("ping", "pong")] == ["✕", "✕"]
    assert (signs["healthy dags/a.py"], signs["uncovered dags/a.py"]) == ("✓✓✓✓", "✓✓✓–")
    assert (signs["twin dags/a.py"], signs["twin dags/b.py"]) == ("✕✓✕–", "✕✓✓–")
    assert signs["broken dags/a.py"][0] == "✕"
    assert browser.run("all('td[data-label] > .failed').length") == 0  # Each is within a link.
    assert "Written and comparedrows.csv" in browser.run("$('#dags').textContent")


def test_a_row_opens_to_its_evidence_and_a_warning_stands_beside_not_verified(browser, pages):
    browser.open(pages["small"])
    assert browser.run("visible('.more').length") == 0
    browser.run("all('.fold').forEach((fold) => fold.click())")
    assert browser.run("[visible('#dags .node.error').length, visible('#dags .edge.loop').length]") == [3, 2]
    evidence = browser.run("visible('.evidence').map((each) => each.innerText).join()")
    assert re.search(
        r"compared\s+out/day.csv\s+Left out\s+staging.csv scratch.*in.csv.*a.py:9.*not.*notify", evidence, re.S | re.I
    )
    assert browser.run("visible('td[data-label=rerun] a + .not-verified').map((s) => s.parentNode.innerText)") == ["!?"]
    styles = "['passed', 'not-verified'].map((name) => getComputedStyle($(`td > .${name}`)).borderTopStyle)"
    assert browser.run(styles) == ["none", "dashed"]


def test_totals_and_chips_follow_the_filters_which_the_address_holds(browser, pages):
    browser.open(pages["many"])
    assert browser.run(TALLIES)[:2] == ["The first 20 of 250 are shown.", "The first 50 of 75 are shown."]
    for key in "/G_00":
        browser.press(key)
    browser.run("$('[value=failed]').click()")
    for _ in range(2):
        assert browser.run(TALLIES) == ["20 of 250 match.", "30 of 75 match.", "0 of 1 match."]
        assert browser.run("all('#dags .chip b').map((each) => each.textContent)") == ["20", "10", "10", "60"]
        browser.open(browser.run("location.href"))
    browser.run("$('#clear').click()")
    state = "[location.hash, $('#search').value, all('[aria-pressed=true]').length, visible('#clear').length]"
    assert browser.run(state) == ["", "", 0, 0]
    assert browser.run("document.activeElement.id") == "search"


@pytest.mark.parametrize("filters", ["#status=warned&severity=error", "#status=warned"])
def test_back_from_a_hidden_finding_returns_to_the_same_place(browser, pages, filters):
    browser.open(pages["many"] + filters)
    browser.run("$('#dags .footer button').focus()")
    browser.press("Enter")
    assert browser.run("visible('#dags .fold').indexOf(document.activeElement)") == 20
    browser.press("Enter")
    browser.press("Tab")
    before, target = browser.run(PLACE), browser.run("document.activeElement.hash")
    assert before[1] > 0 and browser.run(f"visible('{target}').length") == 0
    browser.press("Enter")
    top = browser.run(f"document.activeElement === $('{target}') && $('{target}').getBoundingClientRect().top")
    assert 50 <= top < 800
    browser.back()
    assert browser.run(PLACE) == [before[0], pytest.approx(before[1], abs=1), *before[2:]]


def test_focus_is_never_under_the_header(browser, pages):
    browser.open(pages["many"], height=300)
    browser.run("visible('#dags .fold').at(-1).focus()")
    for _ in range(16):
        browser.press("Tab", shift=True)
        assert browser.run("""(await new Promise(requestAnimationFrame), [document.activeElement].every((focused) => {
            const { x, y } = focused.getBoundingClientRect();
            return focused.contains(document.elementFromPoint(x + 8, y + 3));
        }))""")


@pytest.mark.parametrize("width", [390, 1101])
def test_nothing_is_cut_off_and_a_graph_opens_at_its_mark(browser, pages, width):
    browser.open(pages["small"], width)
    rows = "all('#dags .item').map((row) => visible('.sign').find((sign) => row.contains(sign)).textContent).join('')"
    assert width > 390 or browser.run(rows) == "✕✕!!?"
    browser.run("all('.fold').forEach((fold) => fold.click())")
    outside = """visible('main *').filter((each) => !each.closest('.graph svg'))
        .filter((each) => each.getBoundingClientRect().right > innerWidth).map((each) => each.outerHTML)"""
    assert browser.run(outside) == []
    assert browser.run("all('.card').filter((card) => card.scrollWidth > card.clientWidth + 1).length") == 0
    marks = """visible('.node.warning').map((node) => {
        const [a, b] = [node, node.closest('.graph')].map((each) => each.getBoundingClientRect());
        return a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
    })"""
    assert browser.run(marks) == [True, True]


def test_a_column_shows_its_bounds_and_what_lies_outside_them(browser, pages):
    browser.open(pages["small"])
    assert browser.run("[...$('.plot').querySelectorAll('text')].map((each) => each.textContent)") == [
        "min 0",
        "max 20",
        "-3",
        "20",
    ]
    band, inside, outside = browser.run("['.band', '.inside', '.outside'].map((s) => $(s).getBoundingClientRect())")
    assert outside["left"] < outside["right"] <= band["left"] + 0.1 <= inside["left"] + 0.2


def test_printing_shows_everything(browser, pages):
    browser.open(pages["small"] + "#q=dag_0003")
    text = "".join(page.extract_text() for page in pypdf.PdfReader(io.BytesIO(browser.pdf())).pages)
    wanted = ["dag_0000", "task-cycle", "staging.csv", "leaf_17", "column10"]
    assert [word for word in wanted if word not in text] == []


def test_text_is_readable_in_light_and_dark(browser, pages):
    def luminance(colour):
        channels = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)]
        return 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2] + 0.05

    browser.open(pages["small"])
    colours = browser.run("""[0, 1].map(() => {
        $("#theme").click();
        const texts = ["body", ".muted", "nav a", ".fix", "h1", ".tiles .warned dd", ".tiles .not-verified dd"];
        return [getComputedStyle($(".finding")).backgroundColor, ...texts.map((s) => getComputedStyle($(s)).color)];
    })""")
    themes = [[luminance(colour) for colour in theme] for theme in colours]
    assert sorted(background > 0.5 for background, *_ in themes) == [False, True]
    assert min(max(text / back, back / text) for back, *texts in themes for text in texts) >= 4.5


def test_users_text_stays_text_and_nothing_is_loaded(browser, pages):
    browser.open(pages["markup"] + "#q=%3Cimg%20src%3Dx%3E")
    seen = browser.run("""[
        all("img, #leak, [src], [href]:not([href^='#'], [href^='data:'])").length,
        all("script").length, document.documentElement.className,
        performance.getEntriesByType("resource").length, $(".finding > p").textContent,
    ]""")
    assert seen == [0, 1, "has-script", 0, MARKUP]
