"""Parses a DAG file as Airflow would, and watches what it does."""
