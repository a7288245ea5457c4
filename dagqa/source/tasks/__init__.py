"""What the code of tasks and callbacks would do when it runs."""
