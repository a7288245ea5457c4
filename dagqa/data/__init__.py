"""Reads JSON and has Great Expectations judge it. Importing this package loads neither that nor pandas."""

from dagqa.data.outputs import validate_outputs
from dagqa.data.production import DataError, validate

__all__ = ["DataError", "validate", "validate_outputs"]
