"""The rerun proof: repeats a run in several scenarios, compares the state, and decides the verdict."""
