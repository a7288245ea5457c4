"""Will Airflow find, import, serialize and schedule this DAG?"""
