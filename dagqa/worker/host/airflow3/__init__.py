"""Airflow 3 runs tasks through the Task SDK, whose supervisor and scheduler are played in memory."""
