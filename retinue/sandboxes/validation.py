"""What every provider refuses: a malformed name, and a spec that asks for more than it can do."""

import re

from pydantic.alias_generators import to_camel

from retinue.core.errors import BadInput
from retinue.core.graph.errors import Problem
from retinue.core.graph.models.sandbox import Resources
from retinue.sandboxes.protocol import SandboxProvider, SandboxSpec

KEY = re.compile(r"[a-z0-9-]{1,40}")


def checked_key(key: str) -> str:
    if not KEY.fullmatch(key):
        raise BadInput(
            f"{key!r} is not a sandbox key; use 1 to 40 lowercase letters, digits and hyphens"
        )
    return key


def checked_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z0-9-]{1,64}", name):
        raise BadInput(f"{name!r} is not a command name; use 1 to 64 letters, digits and hyphens")
    return name


def require_capable(provider: SandboxProvider, spec: SandboxSpec) -> None:
    if problems := lacks(provider, spec):
        raise BadInput("\n".join(map(str, problems)))


def lacks(provider: SandboxProvider, spec: SandboxSpec) -> list[Problem]:
    """What the spec asks for and the provider cannot do, each under its key in the graph."""
    able = provider.capabilities
    problems = []
    if spec.egress is not None and spec.egress.mode not in able.egress:
        problems.append(("egressPolicy.mode", f'cannot enforce "{spec.egress.mode}"'))
    if spec.image is not None and not able.images:
        problems.append(("image", "runs no images"))
    for name, field in Resources.model_fields.items():
        if getattr(spec.resources, name) is not None and name not in able.resources:
            problems.append((f"resources.{field.alias or to_camel(name)}", "cannot set this limit"))
    fix = "remove it or choose another backend"
    return [
        Problem(f"sandbox.{key}", f'is set, but the "{provider.name}" backend {problem}; {fix}')
        for key, problem in problems
    ]
