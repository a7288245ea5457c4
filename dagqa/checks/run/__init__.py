"""Would each task work in production?"""
