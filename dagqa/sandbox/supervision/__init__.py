"""The keeper is asked, through seccomp, before any process of a worker writes, connects or signals.

That is how a refusal is known even when a shell or a C library hides the error.
"""
