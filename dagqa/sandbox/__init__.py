"""Confinement of checked code, and the state that it leaves behind."""
