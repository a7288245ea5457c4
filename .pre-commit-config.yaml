# Local hooks that use .venv, so they run offline after `make setup`.
repos:
  - repo: local
    hooks:
      - id: dagqa
        name: dagqa lint
        entry: .venv/bin/dagqa lint --changed
        language: system
        require_serial: true
        always_run: true
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --check --force-exclude
        language: system
        types: [python]
