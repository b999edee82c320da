"""The redirect policy. A write is never replaced by a read, repeated or broadened in scope."""

from urllib.parse import quote

from yarl import URL

URL_SYNTAX = "%/:?#[]@!$&'()*+,;="
"""The characters to leave unencoded in text that is already a URL."""


def resolve_location(url: URL, location: str) -> URL | None:
    """Return None unless `location` is an HTTP(S) URL. Escapes are kept, as they may be signed."""
    try:
        escaped = quote(location, safe=URL_SYNTAX, errors="surrogateescape")
        target = url.join(URL(escaped, encoded=True))
        is_web_url = target.scheme in ("http", "https") and target.host and target.port
    except ValueError:
        return None
    return target if location and is_web_url and target.raw_user is None else None


def is_same_server(url: URL, target: URL) -> bool:
    """Return whether `target` has the origin of `url`, or only upgrades it to HTTPS."""
    before = (url.scheme, url.port)
    after = (target.scheme, target.port)
    is_upgrade = (before, after) == (("http", 80), ("https", 443))
    is_same_host = (url.raw_host or "").lower() == (target.raw_host or "").lower()
    return is_same_host and (before == after or is_upgrade)


def choose_method(method: str, status: int, url: URL, target: URL) -> str | None:
    """Return the method for `target`, or None if the redirect must not be followed."""
    if method == "GET":
        return "GET" if 300 <= status < 400 and status != 304 else None
    if status == 303:
        return "GET"
    is_same_path = url.path.rstrip("/") == target.path.rstrip("/")
    keeps_query = set(url.query.items()) <= set(target.query.items())
    if target == url or (url.scheme, target.scheme) == ("https", "http"):
        return None
    match status:
        case 307 | 308:
            is_safe = keeps_query or not is_same_path
        case 301:
            is_safe = keeps_query and is_same_server(url, target)
        case 302:
            # Many servers use 302 as 303: the write is done, and `target` is its result.
            is_repeatable = method in ("PUT", "DELETE") and is_same_path
            is_safe = is_repeatable and keeps_query and is_same_server(url, target)
        case _:
            is_safe = False
    return method if is_safe else None
