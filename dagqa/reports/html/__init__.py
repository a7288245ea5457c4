"""One page that loads nothing from outside. It is whole without its script, which only filters and folds."""

import base64
import hashlib
import re
from collections import Counter
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from dagqa.findings import CHECKS
from dagqa.phrases import count, printable
from dagqa.reports import wording
from dagqa.reports.html import charts
from dagqa.reports.html.view import View
from dagqa.results import Results


def render(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        prose=_prose, count=count, thousands="{:,}".format, share=charts.share, duration=charts.duration
    )
    style, script = (files(__name__).joinpath("page", name).read_text("utf-8") for name in ("page.css", "page.js"))
    return environment.get_template("page.html.j2").render(
        results=results,
        view=View(results),
        wording=wording,
        plot=charts.plot,
        severities=Counter(finding.severity for finding in results.findings),
        by_check=sorted(Counter(f.check for f in results.findings).items(), key=lambda pair: CHECKS.index(pair[0])),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(printable(text)))))
