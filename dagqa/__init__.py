"""A testing and quality toolkit for Apache Airflow DAGs."""
