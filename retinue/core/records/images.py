"""The images that model providers accept."""

import re

MAX_IMAGE_BYTES = 3_750_000  # Anthropic takes 5 MB in base64, and the others more

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def image_type(data: bytes) -> str | None:
    """The media type of `data`, or None if it is not an image that every provider takes."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, data)), None)
