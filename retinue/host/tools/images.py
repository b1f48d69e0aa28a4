"""Images in what a host tool returns."""

from retinue.core.errors import BadInput
from retinue.core.records.images import MAX_IMAGE_BYTES, image_type

MAX_IMAGES = 20


def split_images(value: object) -> tuple[object, list[tuple[str, bytes]]]:
    """`value` with a label in place of each image, and the images with their media types.

    An image is the bytes of a PNG, JPEG, GIF or WebP file: the value, or an item in it.
    """
    images: list[tuple[str, bytes]] = []

    def labelled(item: object) -> object:
        if not (isinstance(item, bytes) and (media_type := image_type(item))):
            return item
        if len(item) > MAX_IMAGE_BYTES or len(images) == MAX_IMAGES:
            raise BadInput(
                f"a result may hold {MAX_IMAGES} images of at most {MAX_IMAGE_BYTES:,} bytes each"
            )
        images.append((media_type, item))
        return f"[image {len(images)}]"

    rest: object
    if isinstance(value, dict):
        rest = {key: labelled(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        rest = [labelled(item) for item in value]
    else:
        rest = labelled(value)
    return (rest if images else value), images
