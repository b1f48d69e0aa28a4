"""GitHub's published descriptions of its REST and GraphQL APIs, from their npm packages."""

import asyncio
import functools
import json
import re
import shutil
import subprocess
import tarfile

import graphql
import jsonschema

from retinue.storage.programs.cache import installed

_REST = ("@octokit/openapi@24.0.0", "generated/api.github.com.json")
_GRAPHQL = ("@octokit/graphql-schema@16.0.0", "schema.graphql")
_EMPTY = {"string": "", "integer": 1, "number": 1, "boolean": False, "array": []}


async def load():
    return _schemas(*[await _file_of(*each) for each in (_REST, _GRAPHQL)])


async def _file_of(package, path):
    """Only that file is kept, since one package unpacks to 400 MB."""

    def extract(folder):
        words = ("npm", "pack", "--ignore-scripts", "--loglevel=error", package)
        subprocess.run(words, cwd=folder, check=True, capture_output=True)
        (packed,) = folder.glob("*.tgz")
        with tarfile.open(packed) as archive, (folder / "schema").open("wb") as file:
            shutil.copyfileobj(archive.extractfile(f"package/{path}"), file)
        packed.unlink()

    return (
        await installed(f"schema-{package}", lambda it: asyncio.to_thread(extract, it)) / "schema"
    )


@functools.cache
def _schemas(rest, graph):
    described = json.loads(rest.read_bytes(), object_hook=_or_null)
    return Schemas(described, graphql.build_schema(graph.read_text(), assume_valid=True))


def _or_null(schema):
    """JSON Schema has no `nullable`."""
    if schema.get("nullable") is True:
        del schema["nullable"]
        return {"anyOf": [{"type": "null"}, schema]}
    return schema


class Schemas:
    def __init__(self, rest, graph):
        self.rest, self.graph = rest, graph

    def operation(self, method, path):
        """The description of a request, and the values in its path."""
        for pattern, methods in self._paths:
            if method.lower() in methods and (found := pattern.fullmatch(path)):
                return methods[method.lower()], found.groupdict()
        raise AssertionError(f"GitHub has no {method} {path}")

    def check_request(self, operation, query, body):
        parameters = [self._resolved(each) for each in operation.get("parameters", ())]
        schemas = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
        for name, text in query.items():
            is_number = self._resolved(schemas[name]).get("type") == "integer"
            self._validate(int(text) if is_number else text, schemas[name])
        if "requestBody" in operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            self._validate(body, schema)
            self.filled(schema, body)

    def reply(self, operation, status, value):
        """`value` with every other field that the reply must have."""
        response = self._resolved(operation["responses"][str(status)])
        schema = response["content"]["application/json"]["schema"]
        self._validate(whole := self.filled(schema, value), schema)
        return whole

    def filled(self, schema, value=...):
        """It fails on a field that the schema does not name, which validation would allow."""
        schema = self._resolved(schema)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            choices = [self._resolved(each) for each in choices]
            if value is None or (value is ... and {"type": "null"} in choices):
                return None
            choices = [each for each in choices if each != {"type": "null"}]
            keys = set(value) if isinstance(value, dict) else set()
            fitting = (each for each in choices if keys <= set(each.get("properties", ())))
            return self.filled(next(fitting, choices[0]), value)
        if "allOf" in schema:
            return self.filled(schema["allOf"][0], value)
        if isinstance(value, list):
            return [self.filled(schema["items"], each) for each in value]
        if isinstance(value, dict) or (value is ... and schema.get("type", "object") == "object"):
            given = dict.fromkeys(schema.get("required", ()), ...) | ({} if value is ... else value)
            fields = {key: {} for key in schema.get("required", ())} | schema.get("properties", {})
            return {key: self.filled(fields[key], it) for key, it in given.items()}
        if value is ...:
            return schema["enum"][0] if "enum" in schema else _EMPTY[schema["type"]]
        return value

    @functools.cached_property
    def _paths(self):
        """Those with the fewest parameters first, as `/issues/comments/1` is no issue's."""

        def pattern(found):
            return f"(?P<{found[1]}>{'.+' if found[1] == 'ref' else '[^/]+'})"

        ours = [path for path in self.rest["paths"] if path.startswith("/repos/{owner}/{repo}")]
        return [
            (re.compile(re.sub(r"\{(\w+)\}", pattern, path)), self.rest["paths"][path])
            for path in sorted(ours, key=lambda path: (path.count("{"), -len(path)))
        ]

    def _resolved(self, schema):
        while "$ref" in schema:
            schema = functools.reduce(dict.get, schema["$ref"].split("/")[1:], self.rest)
        return schema

    def _validate(self, value, schema):
        whole = {"allOf": [schema], "components": self.rest["components"]}
        jsonschema.Draft4Validator(whole).validate(value)
