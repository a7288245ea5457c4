"""Does parsing do work, or give another DAG each time?"""
