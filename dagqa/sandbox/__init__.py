"""Confinement of checked code. Start with `workspace`; `namespaces`, `landlock` and `unconfined` subclass it."""
