- id: dagqa
  name: dagqa lint
  description: Report what the source of the changed Airflow DAGs shows. It runs none of their code.
  entry: dagqa lint --changed
  language: python
  # The lint needs neither Airflow nor Great Expectations, so its environment is built without them.
  additional_dependencies:
    - --no-deps
    - croniter
    - jinja2
    - markupsafe
    - msgspec
    - pathspec
    - python-dateutil
    - python-dotenv
    - pytz
    - pyyaml
    - ruff
    - six
    - sqlglot
    - tzdata
  require_serial: true
  always_run: true  # A commit that only removes a helper has no file to pass.

- id: dagqa-check
  name: dagqa check
  description: Load, check and rerun the changed Airflow DAGs, with the dagqa and the Airflow of the project's environment.
  entry: dagqa check --changed
  language: system
  require_serial: true
  always_run: true
