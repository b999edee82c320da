"""Unit tests of the outbound address policy. They open no connections."""

import pytest
from pydantic import TypeAdapter, ValidationError

from app.outbound.address_policy import AddressPolicy, WebUrl

PRIVATE = [
    *("127.0.0.1", "127.255.0.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1"),
    *("169.254.0.1", "100.64.0.1", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
    *("::1", "::", "fe80::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff02::1"),
    *("::ffff:127.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:a00:1::"),
]
PUBLIC = ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"]


def test_only_public_addresses_are_permitted_by_default():
    assert list(filter(AddressPolicy("").is_address_allowed, PRIVATE + PUBLIC)) == PUBLIC


def test_the_operator_can_allow_addresses_and_ranges():
    policy = AddressPolicy(" 10.1.0.0/16, 127.0.0.1 ,FD00::/8,")

    allowed = ["127.0.0.1", "10.1.2.3", "fd00::1", "::ffff:127.0.0.1"]
    assert list(filter(policy.is_address_allowed, PRIVATE)) == allowed


def test_allowed_hostname_matches_exactly():
    policy = AddressPolicy("Tools.Internal")
    names = ["tools.internal", "TOOLS.internal.", "a.tools.internal", "tools.internal.example", ""]

    assert list(filter(policy.is_trusted_host, names)) == names[:2]


@pytest.mark.parametrize(
    "url",
    [
        "file:///notes.txt",
        "ftp://example.com/",
        "example.com/tool",
        "http://",
        "http://ann:secret@example.com/",
        "http://example.com:99999/",
        "http://[::1/",
    ],
)
def test_only_plain_web_urls_are_accepted(url):
    with pytest.raises(ValidationError):
        TypeAdapter(WebUrl).validate_python(url)
