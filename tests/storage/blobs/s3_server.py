"""A real S3 server on loopback: MinIO, from conda-forge."""

import asyncio
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx

from retinue.core.errors import RetinueError
from retinue.storage.programs import conda_program
from tests.needs import missing, until

KEY_ID, SECRET = "test-key-id", "test-secret-key"


@dataclass(frozen=True)
class S3Server:
    url: str  # of an empty bucket; add a prefix for a store of your own
    env: dict  # the AWS_* variables that reach it


@asynccontextmanager
async def s3_server(folder):
    """A server that keeps its data in `folder`."""
    try:
        prefix = await conda_program("minio-server")
    except RetinueError as error:
        missing(f"an S3 server: {error}")
    (folder / "data" / "blobs").mkdir(parents=True)  # a folder there is a bucket
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    process = await asyncio.create_subprocess_exec(
        *(prefix / "bin" / "minio", "server", "--quiet", "--address", address, folder / "data"),
        env={
            "HOME": str(folder),
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET,
        },
        stdin=subprocess.DEVNULL,
    )

    async def ready():
        assert process.returncode is None, "the S3 server ended"
        with suppress(httpx.TransportError):
            return (await http.get(f"http://{address}/minio/health/cluster")).is_success
        return False

    try:
        async with httpx.AsyncClient(trust_env=False) as http:
            await until(ready)
        yield S3Server(
            url="s3://blobs",
            env={
                "AWS_ACCESS_KEY_ID": KEY_ID,
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_REGION": "us-east-1",
            },
        )
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
