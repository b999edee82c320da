"""Converts an image to one that the provider accepts. Only the decoder process imports this."""

from io import BytesIO
from math import ceil
from typing import Any

from PIL import AvifImagePlugin, ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from app.media.errors import MediaError

MAX_SIDE_PIXELS = 2000  # The provider's limit once a request has over 20 images.
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64.
MAX_DECODED_PIXELS = 90_000_000

_ACCEPTED_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_ACCEPTED_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
# A subset of Pillow's formats: its EPS plugin, for example, runs Ghostscript.
_READABLE_FORMATS = (*_ACCEPTED_FORMATS, "BMP", "TIFF", "AVIF", "JPEG2000", "ICO")
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF", "JPEG2000")
_JPEG_QUALITIES = (85, 60, 30)
_STRIP_PIXELS = 1_000_000

# Pillow checks the stored size, but a JPEG is decoded at down to 1/8 of it. The memory limit
# of the process covers what Pillow decodes before `MAX_DECODED_PIXELS` is checked.
Image.MAX_IMAGE_PIXELS = None
Image.init()
AvifImagePlugin.DEFAULT_MAX_THREADS = 1  # Each thread's stack counts toward the memory limit.


def normalize_image(data: bytes) -> tuple[dict[str, Any], bytes]:
    """Return a header (media type and notes) and the new bytes, empty if `data` is acceptable."""
    try:
        return _convert_image(data)
    except UnidentifiedImageError:
        raise MediaError("the image's header is damaged") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise MediaError(f"the image is damaged ({error})") from None


def _convert_image(data: bytes) -> tuple[dict[str, Any], bytes]:
    # Like browsers, ignore a wrong checksum in PNG metadata. The pixel data must still be complete.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    source = Image.open(BytesIO(data), formats=_READABLE_FORMATS)
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    # An MPO's other frames are previews and depth maps.
    has_more_frames = getattr(source, "is_animated", False) and source.format != "MPO"
    is_acceptable = (
        source.format in _ACCEPTED_FORMATS
        and source.mode in _ACCEPTED_MODES
        and max(source.size) <= MAX_SIDE_PIXELS
        and len(data) <= MAX_IMAGE_BYTES
        and not has_more_frames
        and not any(";16" in str(tile.args) for tile in source.tile)
    )
    width, height = source.size
    scale = min(1, MAX_SIDE_PIXELS / max(width, height))
    target_size = (max(1, round(width * scale)), max(1, round(height * scale)))
    source.draft(None, target_size)
    if source.width * source.height > MAX_DECODED_PIXELS:
        raise MediaError(f"the image has {width}x{height} pixels, over {MAX_DECODED_PIXELS:,}")
    source.load()
    if is_acceptable and _has_valid_checksums(data):
        return {"media_type": Image.MIME[str(source.format)]}, b""

    is_lossy = source.format in _LOSSY_FORMATS
    exif = source.getexif()
    image = _convert_in_strips(source)
    source.close()
    image = image.resize(target_size, Image.Resampling.LANCZOS)
    if orientation := exif.get(ExifTags.Base.Orientation):
        image.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
    media_type, encoded = _encode_image(image, is_lossy)
    header = {"media_type": media_type}
    if scale < 1:
        original = f"{width}x{height}" if image.size == target_size else f"{height}x{width}"
        scaled = f"{image.width}x{image.height}"
        header["scale_note"] = f"[The image was scaled from {original} to {scaled}.]"
    if has_more_frames:
        header["note"] = "[The image has several frames or pages. Only the first is shown.]"
    return header, encoded


def _has_valid_checksums(data: bytes) -> bool:
    """Pillow decodes a PNG with a wrong checksum or no last chunk. Stricter decoders do not."""
    try:
        Image.open(BytesIO(data), formats=_ACCEPTED_FORMATS).verify()
    except OSError, SyntaxError:
        return False
    return True


def _convert_in_strips(source: Image.Image) -> Image.Image:
    """Return an 8-bit copy, reduced by an integer factor. Strips avoid a second full-size copy."""
    mode = "L" if Image.getmodebase(source.mode) == "L" else "RGB"
    if source.has_transparency_data:
        mode = "RGBA"
    factor = max(1, max(source.size) // MAX_SIDE_PIXELS)
    result = Image.new(mode, (ceil(source.width / factor), ceil(source.height / factor)))
    value_range = _get_value_range(source)
    row_count = factor * max(1, _STRIP_PIXELS // (source.width * factor))
    for top in range(0, source.height, row_count):
        strip = source.crop((0, top, source.width, min(top + row_count, source.height)))
        if value_range:
            strip = _scale_to_8_bits(strip, *value_range)
        result.paste(strip.convert(mode).reduce(factor), (0, top // factor))
    return result


def _get_value_range(image: Image.Image) -> tuple[Any, Any] | None:
    """Return the values of black and white, if `convert` would clip the image's mode at 255."""
    if image.mode.startswith("I;16"):
        return 0, 65535
    return image.getextrema() if image.mode in ("I", "F") else None  # type: ignore[return-value]


def _scale_to_8_bits(image: Image.Image, black: float, white: float) -> Image.Image:
    scale = 255 / (white - black or 1)
    scaled = image.convert("F").point(lambda value: (value - black) * scale).convert("L")
    scaled.info.clear()  # It may name a transparent value on the old scale.
    return scaled


def _encode_image(image: Image.Image, is_lossy: bool) -> tuple[str, bytes]:
    """Prefer PNG, which keeps sharp text and transparency. Use JPEG if lossy or too large."""
    if not is_lossy or image.mode == "RGBA":
        encoded = _save_image(image, "PNG", compress_level=4)
        if len(encoded) <= MAX_IMAGE_BYTES:
            return "image/png", encoded
    if image.mode == "RGBA":
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image).convert("RGB")
    for quality in _JPEG_QUALITIES:
        encoded = _save_image(image, "JPEG", quality=quality)
        if len(encoded) <= MAX_IMAGE_BYTES:
            return "image/jpeg", encoded
    raise MediaError(f"the image cannot be compressed to {MAX_IMAGE_BYTES:,} bytes")


def _save_image(image: Image.Image, format: str, **options: int) -> bytes:
    output = BytesIO()
    image.save(output, format, **options)
    return output.getvalue()
