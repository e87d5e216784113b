"""Process-level services: atomic writes, locks, the cache, resource limits and progress."""
