"""Validate a request's images and PDFs. Each 400 lists the invalid blocks in `paths`."""

from app.simulator.media import Media
from app.simulator.request import Request
from app.simulator.wire import ApiError

MAX_SIDE_PIXELS = 8000
MANY_IMAGES_COUNT = 20
MANY_IMAGES_MAX_SIDE_PIXELS = 2000


def check_media(request: Request, dead_urls: list[str]) -> None:
    media = dict(request.list_media())
    _check_downloads(media, dead_urls)
    _check_contents(media)
    _check_page_count(media, request.model.max_images)
    _check_dimensions(media)


def _check_downloads(media: dict[str, Media], dead_urls: list[str]) -> None:
    if paths := [path for path, item in media.items() if item.url in dead_urls]:
        message = "Unable to download the file. Please verify the URL and try again."
        raise ApiError(400, message, error_code="media_download_failed", paths=paths)


def _check_contents(media: dict[str, Media]) -> None:
    if paths := [path for path, item in media.items() if item.error]:
        message = f"{paths[0]}: {media[paths[0]].error}"
        raise ApiError(400, message, error_code="media_processing_failed", paths=paths)


def _check_page_count(media: dict[str, Media], limit: int) -> None:
    """Raise if over `limit`. Removing the blocks in the error's `paths` makes the request valid."""
    paths = []
    page_count = 0
    for path, item in media.items():
        if page_count + item.page_count > limit:
            paths.append(path)
        else:
            page_count += item.page_count
    if paths:
        message = f"{paths[0]}: A maximum of {limit} images or PDF pages may be provided."
        raise ApiError(400, message, paths=paths)


def _check_dimensions(media: dict[str, Media]) -> None:
    has_many_images = sum(item.is_image for item in media.values()) > MANY_IMAGES_COUNT
    limit = MANY_IMAGES_MAX_SIDE_PIXELS if has_many_images else MAX_SIDE_PIXELS
    if paths := [path for path, item in media.items() if item.longest_side > limit]:
        scope = " for many-image requests" if has_many_images else ""
        message = f"{paths[0]}: image dimensions exceed max allowed size{scope}: {limit} pixels"
        error = ApiError(400, message, error_code="image_dimensions_too_large", paths=paths)
        error.error["details"]["max_side_length_pixels"] = limit
        raise error
