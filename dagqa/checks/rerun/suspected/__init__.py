"""What the source suggests about a rerun, where no real run has settled it."""
