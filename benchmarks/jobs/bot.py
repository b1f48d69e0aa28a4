"""What an idle bot costs, on the fake GitHub of the tests."""

from benchmarks.figure import Figure
from benchmarks.repositories import commit_files
from benchmarks.testbed import NotDone, Testbed
from retinue.forges.address import Address
from retinue.testing import Call, Reply, Request, ScriptedModel
from tests.forges.github import TOKEN, running_github
from tests.needs import until

_POLLS = 60  # those of an hour at the default interval, made faster


async def bot(testbed: Testbed) -> list[Figure]:
    """Counted requests and new history in an hour's polls, with 50 open pull requests."""
    count, polls = (2, 5) if testbed.quick else (50, _POLLS)
    numbers = range(1, 1 + count)
    repo = commit_files(testbed.home.path / "repo", {"README": "A project.\n"})
    async with running_github(repo) as github, ScriptedModel(_coder) as model:
        for number in numbers:
            github.issue(f"Add file {number}")
        name = Address.of(github.url).id
        words = (
            *("bot", github.url, "--forge", "github", "--interval", "0.2"),
            *("--check", "true", "--waive", "no-proof", "--no-review"),
        )

        def in_review() -> bool:
            if process.returncode is not None:
                raise NotDone(f"the bot ended: {testbed.command_log.read_text()[-1000:]}")
            return all("for review" in "".join(github.said_by_bot(each)) for each in numbers)

        async def after(polls: int) -> tuple[int, int]:
            goal = github.requests["issues_list_for_repo"] + polls
            await until(lambda: github.requests["issues_list_for_repo"] >= goal, 900)
            names = [name, *(f"{name}#{each}" for each in numbers)]
            found = [await testbed.client.get_workflow_handle(each).describe() for each in names]
            return github.counted, sum(each.history_length for each in found)

        async with testbed.command(*words, model_url=model.url, GITHUB_TOKEN=TOKEN) as process:
            await until(in_review, 1800)
            before, later = await after(15), await after(polls)
    return [
        Figure(f"Counted requests in {polls} polls", later[0] - before[0]),
        Figure(f"History events added in {polls} polls", later[1] - before[1]),
    ]


def _coder(request: Request) -> Reply | str:
    return "Done." if request.turn else Reply(calls=[Call("bash", {"command": "touch new"})])
