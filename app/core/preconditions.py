"""The `If-Match` precondition, which prevents lost updates."""

from app.core.errors import PreconditionFailed


def check_if_match(if_match: str | None, noun: str, version: int | str | None) -> None:
    """`version` is the resource's current version, or None if it does not exist."""
    if if_match is None:
        return
    accepted = {tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")}
    if version is None or not accepted & {"*", str(version)}:
        state = "does not exist" if version is None else f"is at version {version}"
        message = f"The {noun} {state}. Read it again, then reapply your edit."
        raise PreconditionFailed("version_conflict", message)
