"""A throwaway PostgreSQL server."""
