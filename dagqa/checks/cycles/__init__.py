"""Is there a loop among tasks, task groups or DAGs?"""
