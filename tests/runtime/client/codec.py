"""A payload codec such as a user would write."""

from cryptography.fernet import Fernet
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

SEALED = b"binary/encrypted"
_CIPHER = Fernet(b"A" * 43 + b"=")


class Sealing(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": SEALED}, data=_CIPHER.encrypt(each.SerializeToString()))
            for each in payloads
        ]

    async def decode(self, payloads):
        return [
            Payload.FromString(_CIPHER.decrypt(each.data))
            if each.metadata.get("encoding") == SEALED
            else each
            for each in payloads
        ]
