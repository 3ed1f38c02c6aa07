"""Text files as people save them."""


def as_text(content: bytes) -> str:
    """From UTF-8, UTF-16 or Windows-1252. Bytes that are none of them give no text."""
    from charset_normalizer import from_bytes

    return str(from_bytes(content, threshold=1, cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"]).best() or "")
