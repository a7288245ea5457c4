"""The `wiring` check: do a DAG's references and trigger rules do what is meant?"""
