"""The helper of the flawed `produce_json`."""
