"""Models Airflow's authoring interface: DAGs, tasks, groups and the edges between them."""
