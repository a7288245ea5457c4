"""Holds what the rules of several checks need. No check imports from another."""
