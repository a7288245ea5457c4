"""The pytest plugin. Without `--dagqa` it only adds options."""

import pytest

from dagqa.commands import add_shared_options


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("dagqa", "checks of Airflow DAGs")
    group.addoption("--dagqa", action="store_true", help="load, check and rerun every DAG, and validate its data")
    add_shared_options(group.addoption, "--dagqa-")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "dagqa: a check of a DAG file, added by --dagqa")
    if config.option.dagqa:
        _stop_rewriting(config)
        config.pluginmanager.register(_runner(config), "dagqa-run")
        return
    # Options such as --dagqa-ignore may stand in `addopts`. A report that never appears is a mistake.
    if config.option.dagqa_report:
        raise pytest.UsageError("--dagqa-report writes nothing without --dagqa.")


def _runner(config: pytest.Config) -> object:
    if hasattr(config, "workerinput"):
        from dagqa.plugin.distributed import Worker

        return Worker(config)
    if config.getoption("dist", "no") != "no" and config.getoption("tx", None) and not config.option.collectonly:
        from dagqa.plugin.distributed import Controller

        return Controller(config)
    from dagqa.plugin.run import LocalRun

    return LocalRun(config)


def _stop_rewriting(config: pytest.Config) -> None:
    """pytest compiles every module of a plugin's package afresh to rewrite its asserts, and has no way to opt out."""
    getattr(config.pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("dagqa")
