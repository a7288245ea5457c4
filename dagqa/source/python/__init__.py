"""Interprets the Python language, within limits, over values that may be unknown.

- A value is a constant, a container, a `Modelled` object, or `Unknown`. A *constant* holds nothing unknown.
- A container is *incomplete* when it may hold more or less than is listed.
- A *taint* on an unknown value says that it comes from the clock, from chance, from a Variable, from `tempfile` or
  from one of the run's dates.
- A value *escapes* when it is handed to code that cannot be followed. A DAG whose task escapes is no longer complete.
- A *region* is a stretch of code that runs entirely or not at all. Region 0 surely runs. A change to a container from
  another region than its own may not happen.
- *Muted* code is run only for its values, as an `except` block is. Nothing that it does is reported.
"""
