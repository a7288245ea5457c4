"""The JSON report: `Results` as it stands."""

import json

import msgspec

from dagqa.results import Results


def render(results: Results) -> str:
    document = msgspec.to_builtins(results)
    del document["manuals"]
    for dataset in document["data"]:
        del dataset["great_expectations"]  # It is bulky, and has a format of its own.
    return dumps(document)


def dumps(document: object) -> str:
    # Not msgspec's encoder, which refuses the lone surrogates that stand for a file name that is not UTF-8.
    return json.dumps(document, indent=1) + "\n"
