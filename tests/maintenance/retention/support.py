"""Searches Postgres and Redis for given strings."""

_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
_CONTAINS = 'SELECT 1 FROM "{}" AS whole WHERE whole::text LIKE ANY(%s) LIMIT 1'


def find_text_locations(stack, *texts):
    """Return the tables and Redis keys that hold any of `texts`, as text or as bytes."""
    patterns = [f"%{form}%" for text in texts for form in (text, text.encode().hex())]
    tables = [table.tablename for table in stack.sql(_TABLES)]
    locations = {table for table in tables if stack.sql(_CONTAINS.format(table), [patterns])}
    for key in stack.redis.scan_iter():
        # DUMP compresses long strings, so string keys are read with GET.
        is_string = stack.redis.type(key) == b"string"
        value = stack.redis.get(key) if is_string else stack.redis.dump(key)
        if any(text.encode() in key + (value or b"") for text in texts):
            locations.add(key)
    return locations
