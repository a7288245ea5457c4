"""What only the source shows."""

from msgspec import Struct


class SourceFacts(Struct):
    path: str
    depends_on: tuple[str, ...] = ()
    """Project files that it imports or names, however indirectly: helpers, YAML, SQL."""
