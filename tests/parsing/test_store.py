import asyncio
import json

import pytest

from dagqa.worker.store import Store, serving

pytestmark = [pytest.mark.airflow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(params=["airflow.models", "airflow.sdk"])
def api(request):
    return pytest.importorskip(request.param)


@pytest.fixture
def accessors():
    try:
        from airflow.sdk.execution_time import context
    except ImportError:
        from airflow.utils import context
    return context


def connection(conn_id):
    try:
        from airflow.sdk import BaseHook
    except ImportError:
        from airflow.hooks.base import BaseHook
    return BaseHook.get_connection(conn_id)


@pytest.mark.smoke
def test_variables_are_read_written_and_deleted(api):
    seen = []
    store = Store({"old": "1"}, {}, on_access=lambda *access: seen.append(access))
    with serving(store):
        assert api.Variable.get("old") == "1"
        api.Variable.set("new", {"a": 2}, serialize_json=True)
        assert api.Variable.get("new", deserialize_json=True) == {"a": 2}
        api.Variable.delete("old")
    assert list(store.variables) == ["new"]
    assert [kind for kind, _ in seen] == ["variable-read", "variable-write"] * 2


def test_update_and_setdefault():
    from airflow.models import Variable

    with serving(Store({"a": "1"})) as store:
        Variable.update("a", "2")
        assert (Variable.setdefault("a", "3"), Variable.setdefault("b", "4")) == ("2", "4")
        with pytest.raises(KeyError):
            Variable.update("c", "5")
    assert store.variables == {"a": "2", "b": "4"}


def test_a_default_wins_over_a_placeholder(api):
    missing = []
    with serving(Store(placeholders=True, on_missing=lambda *lookup: missing.append(lookup))):
        assert api.Variable.get("a", None) is None
        assert int(api.Variable.get("b")) == 1
        assert json.loads(api.Variable.get("c"))["x"][0].get("y", 7) == 7
    assert missing == [("variable-read", "b"), ("variable-read", "c")]


def test_airflows_own_errors_remain(api):
    with serving(Store()):
        with pytest.raises(Exception, match="absent"):
            api.Variable.get("absent")
        with pytest.raises(Exception, match="`absent` isn't defined"):
            connection("absent")
        with pytest.raises(TypeError, match="fallback"):
            api.Variable.get("a", fallback=1)
        with pytest.raises(TypeError, match="as_json"):
            api.Variable.set("a", "1", as_json=True)


@pytest.mark.smoke
@pytest.mark.parametrize(
    "given",
    [
        "postgres://ann:pw@db:5432/shop?mode=ro",
        {"conn_type": "postgres", "host": "db", "port": 5432, "extra": {"mode": "ro"}},
        '{"conn_type": "postgres", "host": "db", "port": "5432", "extra": "{\\"mode\\": \\"ro\\"}"}',
    ],
)
def test_connections_in_each_form(given):
    with serving(Store({}, {"shop": given})):
        found = connection("shop")
        assert (found.conn_type, found.host, found.port, found.extra_dejson) == ("postgres", "db", 5432, {"mode": "ro"})


def test_template_accessors(accessors):
    with serving(Store({"cfg": '{"a": 1}'}, placeholders=True)):
        assert accessors.VariableAccessor(deserialize_json=True).cfg == {"a": 1}
        assert accessors.VariableAccessor(deserialize_json=False).get("other", "x") == "x"
        assert "other" in accessors.VariableAccessor(deserialize_json=True).other["deep"]["deeper"]
        assert accessors.ConnectionAccessor().get("db", "x") == "x"
        assert "token" in accessors.ConnectionAccessor().db.extra_dejson["token"]


def test_async_lookups():
    sdk = pytest.importorskip("airflow.sdk")
    if not hasattr(sdk.Connection, "async_get"):
        pytest.skip("It came with Airflow 3.1.")
    with serving(Store({}, {"api": "http://127.0.0.1"})):
        assert asyncio.run(sdk.Connection.async_get("api")).host == "127.0.0.1"


def test_the_environment_comes_first_and_blocks_nest(api, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_REGION", "eu")
    original = vars(api.Variable)["get"]
    with serving(Store({"region": "us", "level": "outer"})):
        with serving(Store({"level": "inner"})):
            assert api.Variable.get("level") == "inner"
        assert (api.Variable.get("region"), api.Variable.get("level")) == ("eu", "outer")
    assert vars(api.Variable)["get"] is original
