"""A Python package index on loopback, with wheels made on the spot."""

import base64
import io
import zipfile
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from retinue.serving import listen, serving


def wheel(name):
    """Its module has `NAME`, and its script prints that."""
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": f"NAME = {name!r}\ndef main():\n    print('this is', NAME)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return packed.getvalue()


class Index:
    """It has every package. With a `password`, it asks for that by Basic authentication."""

    def __init__(self, port, password):
        self.address = f"127.0.0.1:{port}"
        self.url = f"http://{self.address}/simple/"
        self.password = password
        self.asked = []  # the projects whose pages were served
        self.passwords = set()
        self.is_down = lambda name: False

    def _refuses(self, request):
        header = request.headers.get("authorization", "").removeprefix("Basic ")
        given = base64.b64decode(header).decode().partition(":")[2]
        self.passwords.add(given)
        if self.password and given != self.password:
            return Response(status_code=401, headers={"WWW-Authenticate": "Basic"})
        return None

    async def page(self, request):
        if refusal := self._refuses(request):
            return refusal
        if self.is_down(name := request.path_params["name"]):
            return Response(status_code=503)
        self.asked.append(name)
        file = f"{name}-1.0-py3-none-any.whl"
        return HTMLResponse(f'<!DOCTYPE html><a href="/files/{file}">{file}</a>')

    async def file(self, request):
        return self._refuses(request) or Response(wheel(request.path_params["file"].split("-")[0]))


@asynccontextmanager
async def package_index(password=None):
    listener = listen()
    index = Index(listener.getsockname()[1], password)
    routes = [Route("/simple/{name}/", index.page), Route("/files/{file}", index.file)]
    async with serving(Starlette(routes=routes), listener):
        yield index
