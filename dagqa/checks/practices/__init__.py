"""The `practices` check: large XComs, secrets in code, the upgrade to Airflow 3, ruff's rules and a team's policy."""
