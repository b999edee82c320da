"""`describe_file`, on the real decoder processes."""

import asyncio
import base64
import codecs
import random
import subprocess
import sys

import pypdfium2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from app.tools.attachments import describe_file
from tests.media.samples import (
    PDF,
    build_image,
    build_media_block,
    build_pdf,
    build_png,
    build_zip,
    open_image,
    read_fixture,
    save_image,
)

CSV = "name,price\r\nZoë Müller,5 €\r\n"
OCTET_STREAM = "application/octet-stream"
RED, BLUE = (255, 0, 0), (0, 0, 255)
deterministic = settings(derandomize=True, deadline=None, max_examples=60)


def describe_bytes(data, media_type=OCTET_STREAM, charset=None):
    result = asyncio.run(describe_file(data, media_type, charset))
    assert not result.is_error
    return result


def build_two_frames(format):
    return build_image(format, save_all=True, append_images=[Image.new("RGB", (64, 48), BLUE)])


def assert_color(image, position, expected):
    assert image.convert("RGB").getpixel(position) == pytest.approx(expected, abs=8)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
@pytest.mark.parametrize("declared_type", [OCTET_STREAM, "image/jpeg", "text/html"])
def test_valid_image_is_unchanged_regardless_of_declared_type(format, declared_type):
    data = build_image(format, (2000, 20))
    result = describe_bytes(data, declared_type, "iso-8859-1")

    assert (result.output, result.media) == (
        "",
        [build_media_block(data, f"image/{format.lower()}")],
    )


CONVERTED = {
    "BMP": (build_image("BMP"), RED),
    "TIFF": (build_image("TIFF"), RED),
    "AVIF": (build_image("AVIF"), RED),
    "CMYK": (build_image("JPEG", mode="CMYK", color=(0, 255, 255, 0)), RED),
    "16-bit PNG": (build_image("PNG", mode="I;16", color=0x8000), (128, 128, 128)),
    "16-bit TIFF": (build_image("TIFF", mode="I;16B", color=0x4040), (64, 64, 64)),
    "fax": (build_image("TIFF", mode="1", color=1, compression="group4"), (255, 255, 255)),
    "MPO": (build_two_frames("MPO"), RED),
    "PNG with no last chunk": (build_image("PNG")[:-12], RED),
}


@pytest.mark.parametrize(("data", "color"), CONVERTED.values(), ids=CONVERTED)
def test_other_formats_and_modes_are_converted(data, color):
    result = describe_bytes(data)
    image = open_image(*result.media)

    assert result.output == "" and result.media != [build_media_block(data)]
    assert image.format in ("PNG", "JPEG") and image.mode in ("L", "RGB") and image.size == (64, 48)
    assert_color(image, (5, 5), color)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_only_the_first_frame_is_kept_with_a_note(format):
    result = describe_bytes(build_two_frames(format))
    image = open_image(*result.media)

    assert "Only the first is shown" in result.output and not getattr(image, "is_animated", False)
    assert_color(image, (5, 5), RED)


@pytest.mark.parametrize(
    ("format", "size", "expected"),
    [
        ("JPEG", (8160, 6120), (2000, 1500)),
        ("PNG", (2001, 4), (2000, 4)),
        ("GIF", (1, 9000), (1, 2000)),
    ],
)
def test_a_large_image_is_scaled_and_the_result_gives_both_sizes(format, size, expected):
    result = describe_bytes(build_image(format, size, "L", 90))

    assert open_image(*result.media).size == expected
    assert result.output == "[The image was scaled from {}x{} to {}x{}.]".format(*size, *expected)


@pytest.mark.parametrize("format", ["JPEG", "TIFF", "PNG"])
def test_scaling_applies_the_exif_orientation(format):
    image = Image.new("RGB", (4000, 100), RED)
    image.paste(BLUE, (2000, 0, 4000, 100))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    result = describe_bytes(save_image(image, format, exif=exif))
    converted = open_image(*result.media)

    assert result.output == "[The image was scaled from 100x4000 to 50x2000.]"
    assert ExifTags.Base.Orientation not in converted.getexif()
    assert_color(converted, (25, 100), RED)
    assert_color(converted, (25, 1900), BLUE)


def test_scaling_keeps_transparency():
    data = build_image("PNG", (3000, 30), "P", 0, transparency=0)

    assert open_image(*describe_bytes(data).media).getpixel((5, 5))[3] == 0


def test_an_image_over_5_mb_in_base64_is_compressed():
    noise = Image.frombytes("RGBA", (1100, 1100), random.Random(0).randbytes(4 * 1100 * 1100))
    (converted,) = describe_bytes(save_image(noise, "PNG", compress_level=0)).media

    assert len(converted["source"]["data"]) <= 5_000_000 and open_image(converted).size == (
        1100,
        1100,
    )


def test_valid_pdf_is_unchanged():
    data = build_pdf(*["Text"] * 100)

    assert describe_bytes(data, "text/plain").media == [build_media_block(data, "application/pdf")]


@pytest.mark.parametrize(
    "data",
    [read_fixture("owner_password.pdf"), b"\xef\xbb\xbf\n" + PDF, b"Warning: line 3<br>" + PDF],
    ids=["owner password", "leading whitespace", "leading text"],
)
def test_a_readable_pdf_that_the_provider_rejects_is_rewritten(data):
    rewritten = base64.b64decode(describe_bytes(data).media[0]["source"]["data"])

    assert rewritten.startswith(b"%PDF-") and b"/Encrypt" not in rewritten
    assert pypdfium2.PdfDocument(rewritten)[0].get_textpage().get_text_bounded() == "Invoice 1042"


def test_pdf_over_a_limit_is_converted_to_text():
    long = describe_bytes(build_pdf(*(f"Café {number}" for number in range(1, 102))))
    large = describe_bytes(build_pdf("Total", padding_bytes=10_000_000))

    assert long.output.startswith("[The PDF has 101 pages") and not long.media
    assert long.output.endswith("[Page 101 of 101]\nCafé 101\n")
    assert "at most 10,000,000" in large.output and large.output.endswith("[Page 1 of 1]\nTotal\n")


UNSUPPORTED_FILES = {
    "needs a password": read_fixture("user_password.pdf"),
    "the PDF is damaged": PDF[:100],
    "no text to extract": build_pdf(*[""] * 101),
    "is damaged": build_png()[:12],
    "the image is damaged": build_image("JPEG", (640, 480))[:-200],
    "10000x10000 pixels": build_image("PNG", (10_000, 10_000), "1", 0),
    "Excel workbook": build_zip("[Content_Types].xml", "xl/workbook.xml"),
    "Word document": build_zip("word/document.xml"),
    "ZIP archive": build_zip("report.pdf"),
    "audio": b"RIFF\x24\0\0\0WAVEfmt ",
    "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0",
    "It is binary": random.Random(0).randbytes(5000),
    "Windows-1252": CSV.encode("cp1252"),
    "UTF-16": "a,b\r\n1,2\r\n".encode("utf-16-le"),
}


@pytest.mark.parametrize("declared_type", [OCTET_STREAM, "text/csv"])
@pytest.mark.parametrize("cause", UNSUPPORTED_FILES)
def test_unsupported_file_returns_a_note_with_the_cause(cause, declared_type):
    result = describe_bytes(UNSUPPORTED_FILES[cause], declared_type)

    assert result.output.startswith(f"[A file of type {declared_type} could not be shown: ")
    assert cause in result.output and len(result.output) < 300 and not result.media


@pytest.mark.parametrize(
    ("data", "charset", "expected"),
    [
        (CSV.encode("utf-16"), "iso-8859-1", CSV),
        (codecs.BOM_UTF16_BE + CSV.encode("utf-16-be"), None, CSV),
        (CSV.encode("utf-32"), None, CSV),
        (CSV.encode("utf-8-sig"), "utf-16", CSV),
        (CSV.encode("utf-16-le"), "UTF-16", CSV),
        *(
            (CSV.encode("cp1252"), declared_type, CSV)
            for declared_type in ("ISO-8859-1", "latin-1", "us-ascii")
        ),
        ("①東京".encode("cp932"), "Shift_JIS", "①東京"),
        ("Zoë".encode("cp850"), "IBM850", "Zoë"),
        *(
            (CSV.encode(), declared_type, CSV)
            for declared_type in ("utf8", "martian", "punycode", "hex", "\0")
        ),
        (b"ok \xff ok", "utf-8", "ok \ufffd ok"),
        ("東京".encode()[:-1], None, "東\ufffd"),
        ("東京".encode("utf-16")[:-1], None, "東\ufffd"),
        (b"", None, ""),
        *(
            (text.encode(), None, text)
            for text in ("BMW,GIF89a", '{"start": "%PDF-1.4"}', "a\x01b\x01c\x01d", "\ufffd" * 9)
        ),
    ],
)
def test_text_is_decoded_by_bom_and_then_by_charset(data, charset, expected):
    assert describe_bytes(data, charset=charset).output == expected


def test_undecodable_bytes_are_replaced_only_for_a_text_media_type():
    data = b'{"name": "Zo\xeb"}'
    warning, text = describe_bytes(data, "application/json").output.split("\n")

    assert "encoding" in warning and text == '{"name": "Zo\ufffd"}'
    assert "another encoding" in describe_bytes(data).output


@deterministic
@given(
    st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1),
    st.sampled_from(["utf-8-sig", "utf-16", "utf-32"]),
    st.integers(4, 200),
)
def test_text_cut_at_any_byte_gives_its_prefix(text, encoding, length):
    output = describe_bytes(text.encode(encoding)[:length]).output

    assert text.startswith(output.removesuffix("\ufffd"))


@deterministic
@given(
    st.sampled_from([PDF, *(build_image(f) for f in ("PNG", "JPEG", "GIF", "WEBP", "TIFF"))]),
    st.integers(0, 150),
    st.binary(min_size=1, max_size=4),
)
def test_a_corrupted_file_gives_a_valid_block_or_a_note(data, offset, patch):
    result = describe_bytes(data[:offset] + patch + data[offset + len(patch) :])

    assert result.media or result.output.startswith("[A file of type")
    for image_block in (
        media_block for media_block in result.media if media_block["type"] == "image"
    ):
        assert max(open_image(image_block).copy().size) <= 2000


def test_text_needs_no_thread_and_no_image_library():
    script = """
import asyncio, sys, threading
from app.tools.attachments import describe_file
async def main():
    outcome = await describe_file(b"{}", "application/json", "UTF-8")
    print(outcome.output, threading.active_count())
asyncio.run(main())
print({"PIL", "pypdfium2", "webencodings"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{} 1\nset()\n"
