"""Tests as a user of this project would write them: `pytest check_chain.py`, from this folder."""


def test_the_check_sees_what_was_extracted_and_loaded(run_dag):
    run = run_dag("check_orders", upstream=True)
    assert run.json("data/check_2025-03-02.json") == {"announced": 2, "found": 2}


def test_the_check_takes_its_day_from_the_event(run_dag):
    run = run_dag("check_orders", upstream=True, asset_events={"orders": {"day": "2025-02-01", "rows": 5}})
    assert run.json("data/check_2025-02-01.json") == {"announced": 5, "found": 0}
