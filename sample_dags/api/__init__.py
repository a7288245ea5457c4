"""The video API, and the tasks that use it."""
