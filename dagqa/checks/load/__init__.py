"""The `load` check: will Airflow find, import, serialize and schedule this DAG?"""
