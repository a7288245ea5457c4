"""The JSON report: `Results` as it stands."""

import json

import msgspec

from dagqa.results import Results


def render(results: Results) -> str:
    return dumps(msgspec.to_builtins(results))


def dumps(document: object) -> str:
    # Not msgspec's encoder, which refuses the lone surrogates that stand for a file name that is not UTF-8.
    return json.dumps(document, indent=1) + "\n"
