"""Python itself: a bounded interpreter over values that may be unknown."""
