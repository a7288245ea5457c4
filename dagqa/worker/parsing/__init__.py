"""Parsing a DAG file as Airflow would, and watching what it does."""
