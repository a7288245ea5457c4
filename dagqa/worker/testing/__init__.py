"""The jobs behind the fixtures, and what they do in the test's own process."""
