"""What a sandbox spec asks for that a provider cannot do."""

from pydantic.alias_generators import to_camel

from retinue.core.graph.errors import Problem
from retinue.core.graph.models.sandbox import Resources
from retinue.sandboxes.protocol import SandboxProvider, SandboxSpec


def lacking(provider: SandboxProvider, spec: SandboxSpec) -> list[str]:
    return [str(problem) for problem in lacks(provider, spec)]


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
