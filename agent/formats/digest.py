"""Short fingerprints, which are stored and compared across releases."""

from _blake2 import blake2b  # which hashlib only passes on, at the cost of 0.6 MiB of OpenSSL


def digest(data: bytes, size: int) -> str:
    """`size` bytes, in hex."""
    return blake2b(data, digest_size=size).hexdigest()
