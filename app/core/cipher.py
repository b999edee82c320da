"""Encryption of stored credentials and issued tokens under `WARMLOOP_SECRET_KEY`."""

import base64
from typing import Any, ClassVar, Self

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import BaseModel, ValidationError

from app.core.settings import Settings

CREDENTIALS_PURPOSE = "credentials"


class Sealed(BaseModel):
    """A model that is stored or issued in encrypted and authenticated form."""

    purpose: ClassVar[str]
    """An input of the key derivation. Changing it makes all existing values undecryptable."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "purpose" not in vars(cls):  # An inherited `purpose` would allow type confusion.
            raise TypeError(f"{cls.__name__} must set its own `purpose`")


class Cipher:
    """Encrypts with the first of `secret_keys`, and decrypts with any of them."""

    def __init__(self, *secret_keys: str) -> None:
        self._secret_keys = secret_keys
        self._fernets_by_purpose: dict[str, list[Fernet]] = {}

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        keys = (settings.secret_key, settings.previous_secret_key)
        return cls(*(key.get_secret_value() for key in keys if key))

    def encrypt(self, secret: str, purpose: str = CREDENTIALS_PURPOSE) -> str:
        # Stripping the base64 padding makes the token URL-safe.
        return self._get_fernets(purpose)[0].encrypt(secret.encode()).decode().rstrip("=")

    def decrypt(self, token: str, purpose: str = CREDENTIALS_PURPOSE) -> str | None:
        """Return None if `token` was not encrypted with one of the keys for `purpose`."""
        return _decrypt_token(MultiFernet(self._get_fernets(purpose)), token)

    def reencrypt(self, token: str, purpose: str) -> str | None:
        """Return `token` encrypted with the first key, or None if no key decrypts it."""
        if _decrypt_token(self._get_fernets(purpose)[0], token) is not None:
            return token
        secret = self.decrypt(token, purpose)
        return None if secret is None else self.encrypt(secret, purpose)

    def seal(self, value: Sealed) -> str:
        """Encrypt and authenticate `value`. The token can be unsealed only as the same type."""
        return self.encrypt(value.model_dump_json(), value.purpose)

    def unseal[Model: Sealed](self, model_type: type[Model], token: str) -> Model | None:
        """Return None unless `token` was sealed as `model_type` and has all required fields."""
        try:
            return model_type.model_validate_json(self.decrypt(token, model_type.purpose) or "")
        except ValidationError:
            return None

    def _get_fernets(self, purpose: str) -> list[Fernet]:
        if purpose not in self._fernets_by_purpose:
            self._fernets_by_purpose[purpose] = [
                _derive_fernet(key, purpose) for key in self._secret_keys
            ]
        return self._fernets_by_purpose[purpose]


def _derive_fernet(secret_key: str, purpose: str) -> Fernet:
    derivation = HKDF(SHA256(), length=32, salt=None, info=f"warmloop {purpose}".encode())
    return Fernet(base64.urlsafe_b64encode(derivation.derive(secret_key.encode())))


def _decrypt_token(fernet: Fernet | MultiFernet, token: str) -> str | None:
    padding = "=" * (-len(token) % 4)
    try:
        return fernet.decrypt((token + padding).encode()).decode()
    except InvalidToken:
        return None
