"""A file that exceeds a decoder's limits does not affect other files."""

import asyncio
import sys
import zlib

import psutil
import pytest

from app.media import decoder_pool
from app.media.errors import MediaError
from app.media.normalize import extract_pdf_text
from tests.media.samples import PDF


def build_expanding_pdf(content):
    """One page with `content`, compressed. PDFium finds the objects with no cross-references."""
    stream = zlib.compress(content, 1)
    return b"""%%PDF-1.4
1 0 obj << /Type /Catalog /Pages 2 0 R >> endobj
2 0 obj << /Type /Pages /Kids [3 0 R] /Count 1 >> endobj
3 0 obj << /Type /Page /Parent 2 0 R /Contents 4 0 R >> endobj
4 0 obj << /Filter /FlateDecode /Length %d >> stream\n%b\nendstream endobj
trailer << /Root 1 0 R >>""" % (len(stream), stream)


def assert_decoder_works():
    assert "Invoice 1042" in asyncio.run(extract_pdf_text(PDF, "acme"))


def test_slow_files_time_out_and_delay_no_other_tenant(monkeypatch):
    slow_pdf = build_expanding_pdf(b"q Q " * 20_000_000)
    monkeypatch.setattr(decoder_pool, "TIMEOUT_SECONDS", 0.3)

    async def decode_all():
        slow = [asyncio.create_task(extract_pdf_text(slow_pdf, "noisy")) for _ in range(50)]
        await asyncio.sleep(0)
        monkeypatch.undo()
        await extract_pdf_text(PDF, "quiet")
        was_delayed = slow[-2].done()
        for task in slow[1:]:
            task.cancel()
        with pytest.raises(MediaError, match=r"takes over 0\.3 seconds"):
            await slow[0]
        return was_delayed

    assert not asyncio.run(decode_all())


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the memory limit")
def test_file_over_the_memory_limit_kills_only_its_decoder():
    pdf = build_expanding_pdf(b"0 0 1 1 re f " * 4_000_000)

    with pytest.raises(MediaError, match="480 MiB of memory"):
        asyncio.run(extract_pdf_text(pdf, "acme"))
    assert_decoder_works()


def test_a_decoder_has_no_secrets_and_is_replaced_if_killed():
    assert_decoder_works()
    children = psutil.Process().children()
    decoders = [child for child in children if "app.media.decoder" in child.cmdline()]

    assert decoders
    for decoder in decoders:
        assert {*decoder.environ()} <= {"PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH"}
        decoder.kill()
    assert_decoder_works()
