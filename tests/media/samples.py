"""Builders for sample images and PDFs, and a helper that returns tool results sent to the model."""

import base64
import random
import struct
import zipfile
import zlib
from io import BytesIO
from pathlib import Path

from PIL import Image

from app.simulator.client import Reply, tool_use


def build_pdf(*page_texts, padding_bytes=0):
    """A valid PDF with a page for each text."""
    page_ids = range(4, 4 + 2 * len(page_texts), 2)
    kids = b" ".join(b"%d 0 R" % page_id for page_id in page_ids)
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%b] /Count %d >>" % (kids, len(page_texts)),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    for page_id, text in zip(page_ids, page_texts, strict=True):
        lines = b" ".join(b"(%b) '" % line.encode("cp1252") for line in text.splitlines())
        objects += [
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents %d 0 R "
            b"/Resources << /Font << /F1 3 0 R >> >> >>" % (page_id + 1),
            _build_stream(b"BT /F1 10 Tf 12 TL 72 760 Td %b ET" % lines),
        ]
    objects.append(_build_stream(random.Random(0).randbytes(padding_bytes)))
    output, offsets = bytearray(b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n"), []
    for object_id, body in enumerate(objects, 1):
        offsets.append(len(output))
        output += b"%d 0 obj\n%b\nendobj\n" % (object_id, body)
    entries = b"".join(b"%010d 00000 n \n" % offset for offset in offsets)
    size = len(objects) + 1
    xref = b"xref\n0 %d\n0000000000 65535 f \n%b" % (size, entries)
    trailer = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n" % (size, len(output))
    return bytes(output) + xref + trailer + b"%%EOF\n"


def _build_stream(content):
    return b"<< /Length %d >>\nstream\n%b\nendstream" % (len(content), content)


PDF = build_pdf("Invoice 1042")


def build_image(format, size=(64, 48), mode="RGB", color="red", **options):
    return save_image(Image.new(mode, size, color), format, **options)


def save_image(image, format, **options):
    output = BytesIO()
    image.save(output, format, **options)
    return output.getvalue()


def open_image(image_block):
    """Decode `image_block`, and assert that its `media_type` matches the data."""
    image = Image.open(BytesIO(base64.b64decode(image_block["source"]["data"], validate=True)))
    assert image.get_format_mimetype() == image_block["source"]["media_type"]
    return image


def build_zip(*names):
    output = BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name in names:
            archive.writestr(name, "<x/>")
    return output.getvalue()


def read_fixture(name):
    """The PDFs are `build_pdf("Invoice 1042")`, encrypted with AES-256 by pypdf."""
    return (Path(__file__).parent / "fixtures" / name).read_bytes()


def build_png(width=64, height=48, shade=0):
    def build_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    rows = (b"\0" + bytes([shade]) * width) * height
    header = build_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + build_chunk(b"IDAT", zlib.compress(rows))
        + build_chunk(b"IEND", b"")
    )


def encode_base64(data):
    return base64.b64encode(data).decode()


def build_media_block(data, media_type="image/png"):
    source = {"type": "base64", "media_type": media_type, "data": encode_base64(data)}
    return {"type": "document" if media_type == "application/pdf" else "image", "source": source}


def run_tool_calls(api, model, agent, *uses, **fields):
    """Run the `(name, input)` tool calls concurrently and return their result blocks.

    The simulator must be recording requests.
    """
    model.script(Reply(content=[tool_use(*use) for use in uses]), "Done")
    run = api.run(agent, **fields)
    assert run.status == "completed", run.error
    return model.calls()[-1].request["messages"][-1]["content"]
