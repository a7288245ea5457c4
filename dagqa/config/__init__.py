"""The `[tool.dagqa]` table: its shape, and how it is found and read."""
