"""Converts Asset events between dagqa's records and the Task SDK's messages."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from airflow.sdk.execution_time import comms

from dagqa.rerun.runs import AssetEvent, Instance
from dagqa.worker.host.execution import StoredRun


def emitted(msg: Any, stored: StoredRun, instance: Instance) -> Iterator[AssetEvent]:
    """Return the events that the server makes of a task's success."""
    given = [event for event in msg.outlet_events or () if "dest_asset_key" in event]
    for outlet in msg.task_outlets or ():
        if outlet.type == "AssetAlias":
            own = [event for event in given if event.get("source_alias_name") == outlet.name]
        else:
            keys = {"name": outlet.name or outlet.uri, "uri": outlet.uri or outlet.name}
            own = [each for each in given if each["dest_asset_key"].items() & keys.items()]
            own = [each for each in own if "source_alias_name" not in each] or [{"dest_asset_key": keys}]
        for event in own:
            asset, alias = event["dest_asset_key"], event.get("source_alias_name")
            source = (stored.dag_id, stored.spec.run_id, instance)
            yield AssetEvent(asset["uri"], asset["name"], event.get("extra") or {}, datetime.now(UTC), source, alias)


def as_consumed(event: AssetEvent) -> dict[str, Any]:
    """Return an event in the form of `DagRun.consumed_asset_events`."""
    aliases = [{"name": event.alias}] if event.alias else []
    return _fields(event) | {"asset": {"name": event.name, "uri": event.uri, "extra": {}}, "source_aliases": aliases}


def as_found(events: Iterable[AssetEvent], msg: Any) -> Any:
    """Return the answer to a request for an Asset's events."""
    after, before = getattr(msg, "after", None), getattr(msg, "before", None)
    found = sorted(events, key=lambda event: event.timestamp, reverse=not getattr(msg, "ascending", True))
    found = [event for event in found if (after or event.timestamp) <= event.timestamp <= (before or event.timestamp)]
    return comms.AssetEventsResult(
        asset_events=[
            _fields(event)
            | {"id": number, "asset": {"name": event.name, "uri": event.uri, "group": "asset"}, "created_dagruns": []}
            for number, event in enumerate(found[: getattr(msg, "limit", None)], 1)
        ]
    )


def _fields(event: AssetEvent) -> dict[str, Any]:
    dag_id, run_id, (task_id, index) = event.source or (None, None, (None, -1))
    source = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": index}
    return {"extra": event.extra, "timestamp": event.timestamp} | {f"source_{key}": source[key] for key in source}
