"""Airflow's own template context, with no database behind it."""

from dagqa.worker.host.version import AIRFLOW_3

if AIRFLOW_3:
    from dagqa.worker.host.airflow3.supervisor import template_context
else:
    from dagqa.worker.host.airflow2.context import template_context

__all__ = ["template_context"]
