"""Validates a JSON, CSV or Parquet file the way Great Expectations documents it. Usage: gx_asset.py DATA SUITE"""

import json
import os
import sys
from pathlib import Path


def main(data: str, suite_file: str) -> int:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    add_asset = getattr(context.data_sources.add_pandas("files"), f"add_{Path(data).suffix[1:]}_asset")
    asset = add_asset("records", data)
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch()
    result = batch.validate(gx.ExpectationSuite(**json.loads(Path(suite_file).read_text())))
    print(result.statistics)
    return 0 if result.success else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
