"""HTTP requests, answered from a recording."""
