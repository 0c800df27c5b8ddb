"""Short fingerprints, which are stored and compared across releases."""

from hashlib import blake2b


def digest(data: bytes, size: int) -> str:
    """`size` bytes, in hex."""
    return blake2b(data, digest_size=size).hexdigest()
