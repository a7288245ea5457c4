"""What lies outside the project: Python's own library and installed packages, known only by their names."""
