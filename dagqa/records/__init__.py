"""Reads files and tables as records, with one reader for each format."""
