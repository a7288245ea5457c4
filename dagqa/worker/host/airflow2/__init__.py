"""Airflow 2 runs tasks against its metadata database, so it gets one in memory."""
