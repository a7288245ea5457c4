"""practices: a whole table travels through the metadata database."""

from airflow.sdk import DAG, task

with DAG("bulky_xcom", schedule=None):

    @task
    def extract():
        return [{"id": number, "name": f"customer {number}"} for number in range(5000)]

    @task
    def count(customers):
        print(len(customers))

    count(extract())
