"""Oversized XComs, ruff's Airflow rules, and opt-in team policy."""
