"""Real workflows on a real host and server, with fakes for what needs a sandbox or a model.

A workspace is a set of file names here, and a patch adds those files. Activities with no fake,
which only compute or read the blob store and histories, run as they are.
"""

import functools
import inspect
import re
from collections import defaultdict

from temporalio import activity

from retinue import activities as specs
from retinue import run_batch, run_graph
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.checks import CheckResult, Evidence
from retinue.core.payloads.model import ModelTurnResult
from retinue.core.payloads.patches import MergeResult
from retinue.core.payloads.review import ShownDiff
from retinue.core.payloads.sandbox import SandboxInfo, SandboxRef
from retinue.core.payloads.workspace import Base, StepReport
from retinue.core.records.outcome import Verdict
from retinue.core.records.spend import Spend, Tokens
from retinue.core.records.text import Text
from retinue.host.context import current_host
from retinue.repo import workspaces
from tests.flow_runs import agent, flow

TURN = Spend(tokens=Tokens(input=900, output=100))
# The arguments of a `Host` for the fakes. Neither the backend nor the endpoint is ever used.
HOST = {
    "backend": "process",
    "providers": {"openai": {"base_url": "http://model.invalid/v1", "api_key": "sk-dummy-key"}},
}


class FakeActivities:
    """`fakes[SPEC] = function` replaces an activity, and `del fakes[SPEC]` restores the real one.

    A function takes the activity's input, may be async, and may call the earlier `fakes[SPEC]`.
    For most tests it is enough to set `work` and `passes`.
    """

    def __init__(self, repo):
        self.repo = repo
        self.work = lambda name, files: files | {name}  # `name` is as `run_name` gives it
        self.passes = lambda command, files: True
        self._inputs = defaultdict(list)
        self.sandboxes = {}  # the files of each one that exists, by its key
        self._fakes = {
            specs.PIN_WORKSPACE.name: lambda args: args.pinned or Base(commit="0" * 40),
            specs.ACQUIRE_SLOT.name: lambda args: activity.info().task_queue,
            specs.CREATE_SANDBOX.name: self._create,
            specs.DELETE_SANDBOX.name: self._delete,
            specs.PREPARE_WORKSPACE.name: self._prepare,
            specs.READ_INSTRUCTIONS.name: lambda args: "",
            specs.MODEL_TURN.name: lambda args: reply("Done."),
            specs.COLLECT_PATCH.name: self._collect,
            specs.MERGE_PATCHES.name: self._merge,
            specs.SHOW_DIFF.name: self._show_diff,
            specs.CHECK_COMMAND.name: self._check,
        }

    def __getitem__(self, spec):
        return self._fakes[spec.name]

    def __setitem__(self, spec, function):
        self._fakes[spec.name] = function

    def __delitem__(self, spec):
        del self._fakes[spec.name]

    def inputs(self, spec):
        """The input of each attempt of an activity so far, whether it is fake or real."""
        return self._inputs[spec.name]

    def graph(self, nodes=None, *edges, check=None, **keys):
        """A flow in a repository, by default of one `coder`, whose check is the command `test`."""
        check = {"command": "test", "onBase": "skip"} | (check or {})
        workspace = {"repo": str(self.repo)}
        return flow(nodes or [agent("coder")], *edges, check=check, workspace=workspace, **keys)

    async def run(self, graph=None, **options):
        return await run_graph(graph or self.graph(), **HOST | options)

    async def batch(self, items, graph=None, **options):
        """An item needs only its `id`, or may be just that."""
        items = [{"id": item} if isinstance(item, str) else item for item in items]
        items = [{"task": f"Do {item['id']}."} | item for item in items]
        return await run_batch(graph or self.graph(), items, **HOST | options)

    def in_place_of(self, real):
        """The activity that a host registers for `real`."""
        name = activity._Definition.must_from_callable(real).name

        @activity.defn(name=name)
        @functools.wraps(real, updated=())  # for its type hints
        async def either(args):
            self._inputs[name].append(args)
            return await _awaited(self._fakes.get(name, real)(args))

        return either

    def _create(self, args):
        claim = args.claim
        self.sandboxes[claim.key] = set()
        info = SandboxInfo(key=claim.key, labels=claim.owners, workspace="/work", home="/home")
        return SandboxRef(backend=claim.backend, info=info, egress=None, lifetime=args.lifetime)

    def _delete(self, args):
        self.sandboxes.pop(args.key, None)

    async def _prepare(self, args):
        self.sandboxes[args.box.info.key] = await files_in(args.patch)
        return StepReport()

    async def _collect(self, args):
        files = self.sandboxes[args.box.info.key]
        return await patch_of(await _awaited(self.work(run_name(), files)))

    async def _merge(self, args):
        """What any head added is added, and what any head removed is removed. Nothing conflicts."""
        revisions = {each.id: each for each in args.merge.revisions}
        kept, removed = set(), set()
        for head in map(revisions.get, args.merge.heads):
            kept |= (files := await files_in(head.patch))
            for parent in head.parents:
                removed |= await files_in(revisions[parent].patch) - files
        self.sandboxes[args.box.info.key] = kept - removed
        patch = await patch_of(kept - removed)
        summary = await workspaces.summarize(patch, current_host().blobs)
        return MergeResult(patch=patch, summary=summary)

    async def _show_diff(self, args):
        names = "\n".join(sorted(await files_in(args.patch) - await files_in(args.inherited)))
        return ShownDiff(stat=names, text=names, file="/home/diff")

    async def _check(self, args):
        files = await files_in(args.patch)
        for index, check in [(None, args.check), *enumerate(args.extra_checks)]:
            if not await _awaited(self.passes(check.command, files)):
                verdict = Verdict(False, f"`{check.command}` exited with status 1")
                evidence = Evidence(exit_code=int(index is None))
                return CheckResult(
                    verdict=verdict, stage=args.stage, evidence=evidence, failed_check=index
                )
        return CheckResult(verdict=Verdict(True), stage=args.stage, evidence=Evidence(exit_code=0))


def run_name():
    """In a fake: `a` for the first run of the item `a`, `a~2` for its second; or else `s0`."""
    run, _, worker = activity.info().workflow_id.partition(":")
    return run.partition(".")[2] or worker


def reply(text, spend=TURN):
    """A result of `MODEL_TURN` that ends the agent's work."""
    return ModelTurnResult(
        conversation=SavedConversation(harness="cli-base", tokens=spend.tokens.total),
        message={"role": "assistant", "content": text},
        reply=Text(text=text),
        spend=spend,
    )


async def patch_of(files):
    """In a fake: a stored patch that adds these files."""
    text = "".join(
        f"diff --git a/{name} b/{name}\nnew file mode 100644\n--- /dev/null\n+++ b/{name}\n"
        f"@@ -0,0 +1 @@\n+{name}\n"
        for name in sorted(files)
    )
    return await current_host().blobs.put(text.encode()) if files else None


async def files_in(patch, blobs=None):
    """The files that a patch adds. Outside an activity, give it the blob store."""
    text = (await (blobs or current_host().blobs).get(patch)).decode() if patch else ""
    return set(re.findall(r"^\+\+\+ b/(.*)$", text, re.MULTILINE))


async def _awaited(value):
    return await value if inspect.isawaitable(value) else value
