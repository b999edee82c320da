"""`warmloop rotate-secrets`. Key rotation itself is tested in `tests/maintenance/`."""

import psycopg
from click.testing import CliRunner

from app.cli import main
from app.core.cipher import Cipher

OLD_KEY, NEW_KEY = "o" * 32, "n" * 32


def test_rotation_fails_without_the_previous_key(database_url, closed_port):
    with psycopg.connect(database_url) as db:
        db.execute(
            "INSERT INTO secrets (owner, name, encrypted_value, updated_at) "
            "VALUES ('', 'shop', %s, now())",
            [Cipher(OLD_KEY).encrypt("hunter2")],
        )
    env = {
        "WARMLOOP_DATABASE_URL": database_url,
        "WARMLOOP_REDIS_URL": f"redis://127.0.0.1:{closed_port}",
        "WARMLOOP_ADMIN_KEY": "a" * 32,
        "WARMLOOP_SECRET_KEY": NEW_KEY,
    }

    without_old_key, with_old_key = (
        CliRunner().invoke(main, "rotate-secrets", env=env | previous, catch_exceptions=False)
        for previous in ({}, {"WARMLOOP_PREVIOUS_SECRET_KEY": OLD_KEY})
    )

    assert (
        without_old_key.exit_code,
        "Neither key decrypts 1 value" in without_old_key.stderr,
    ) == (
        1,
        True,
    )
    assert (with_old_key.exit_code, with_old_key.stdout) == (0, "Re-encrypted 1 value.\n")
