"""The only code that knows which Airflow is installed."""
