"""Reads JSON and has Great Expectations judge it. Importing this package loads neither that nor pandas."""

from dagqa.data.outputs import validate_outputs

__all__ = ["validate_outputs"]
