"""dagqa and its peers on the same work, side by side. Run it with `make bench`."""
