"""Is the data that a run produced, or that exists already, what its contract asks for?"""
