"""The only code that imports Airflow. It runs in sandboxed processes, and under the fixtures."""
