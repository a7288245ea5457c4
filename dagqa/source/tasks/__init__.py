"""Works out what the code of tasks and callbacks would do when it runs."""
