"""Each action of `retinue ui`, in headless Chromium, on a real batch."""

import asyncio
import signal

import httpx
import pytest
from playwright.async_api import expect

from retinue.runtime.leases import has_live_owner
from retinue.testing import Call, Reply, ScriptedModel
from tests.core.graph.flow_samples import choice, route
from tests.flow_runs import agent, bash, flow
from tests.needs import until
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import leftovers, reaching, unique

APP = '''
from retinue import tool

@tool(approval=True)
def publish(what: str) -> str:
    """Publish something."""
    return "published"
'''
TICKETS = {
    "asks": "ask Which colour?",
    "fails": "run echo wrong > bad",
    "gated": "gate echo gated > gated",
    "pays": "publish docs",
}
PATIENT = {"timeout": 60_000}


def graph(repo):
    coder = agent("coder", check={"command": "! grep . bad", "onBase": "skip"})
    coder["profile"]["tools"] = {"ask_question": True, "publish": True}
    data = flow(
        [coder],
        route("coder", "release", when={"pointer": "", "equals": "Please decide."}),
        route("coder", {"finish": "done"}),
        choice("release", "ship", {"finish": "shipped"}),
        choice("release", "hold", {"stop": "held"}),
        gates=[{"id": "release", "question": "May this go out?", "choices": ["ship", "hold"]}],
        check=coder["check"],
        workspace={"repo": str(repo)},
    )
    return data | {"budget": {"maxTokens": 2_000_000}}


async def coder(request):
    """It obeys the last order that it was given, in the ticket or in a person's text."""
    last = request.messages[-1]
    if last.role == "tool":
        if "denied" in last.text:
            return Reply(calls=[Call("publish", {"what": "notes"})])
        if last.text == "published":
            return bash("echo published > published")
        return "Please decide." if "gated" in request.task else "Done."
    verb, _, rest = last.text.rpartition("[")[2].partition("]")[0].partition(" ")
    if verb == "sleep":
        await asyncio.Event().wait()
    calls = {"ask": Call("ask_question", {"question": rest}), "publish": Call(verb, {"what": rest})}
    return Reply(calls=[calls[verb]]) if verb in calls else bash(rest)


async def press(place, button, says, **fields):
    for name, text in fields.items():
        await place.locator(f"[name={name}]").fill(text)
    await place.get_by_role("button", name=button, exact=True).click()
    await expect(place.page.locator("#notice.good")).to_contain_text(says, **PATIENT)
    await place.page.get_by_label("Close this message").click()


async def opened(page, action):
    await page.locator(f"#action-{action}:not([open]) > summary").click(**PATIENT)
    return page.locator(f"#action-{action}")


@pytest.mark.timeout(600)
async def test_a_person_takes_every_action_and_gets_the_branch(cli, home, page, tmp_path):
    repo, name = repository(tmp_path / "repo"), unique("night")
    cli.write("graph.json", graph(repo))
    cli.write("items.json", [{"id": key, "task": f"[{task}]"} for key, task in TICKETS.items()])
    cli.write("app.py", APP)
    problems, sent, leases = [], [], home / "leases"
    page.set_default_timeout(PATIENT["timeout"])  # for a button that is not there yet
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    page.on("request", lambda request: request.method == "POST" and sent.append(request))
    page.on("dialog", lambda dialog: dialog.accept())

    def need(text):
        return page.locator(".need", has_text=text)

    def item(key, text):
        return need(f"{name}.{key}").filter(has_text=text)

    async def verdict(text):
        await expect(page.locator("h1")).to_have_text(text, **PATIENT)

    def files(branch):
        return sh(repo, f"git diff --name-only main {branch}").split()

    async with ScriptedModel(coder) as model:
        words = ("batch", "graph.json", "items.json", "--id", name, "--app", "app.py")
        host = await cli.start(*words, env=reaching(model))
        ui = await cli.start("ui", env=reaching(model))
        await page.goto((await until(lambda: ui.out)).strip())

        # The first page has all that needs a person, from other tests on this server too.
        await expect(need(name)).to_have_count(4, **PATIENT)
        await expect(item("gated", "May this go out?").locator(".files")).to_contain_text("gated")
        await expect(item("fails", "The check failed")).to_contain_text("wrong")
        await press(need(f"{name}.pays"), "Deny", "Denied", text="Not the docs.")
        await expect(need(f"{name}.pays")).to_contain_text("notes", **PATIENT)
        await press(need(f"{name}.pays"), "Approve", "Approved")
        question = item("asks", "Which colour?")
        await press(question, "Send the answer", "asks", text="[run echo red > colour]")
        answer = sent[-1]
        await press(need(f"{name}.fails"), "Drop", "fails")

        await page.locator("#work").get_by_role("link", name=name).click()
        await verdict("2 of 4 landed (running)")
        await expect(page.locator("#item-2")).to_contain_text("needs-decision")
        adding = await opened(page, "add")
        await adding.locator("[name=item]").fill("asks")
        await adding.locator("[name=text]").fill("[run echo extra > extra]")
        await adding.get_by_role("button").click()
        await expect(page.locator("#notice.bad")).to_contain_text("asks", **PATIENT)
        await press(adding, "Add", "extra", item="extra")  # the refusal has kept the text
        await verdict("3 of 5 landed (running)")

        # The host dies. The page says so, and a decision starts another.
        host.signal(signal.SIGKILL)
        await expect(need("It has no host")).to_contain_text(f"retinue resume {name}", **PATIENT)
        await press(need("May this go out?"), "ship", "Chose ship")
        await verdict("4 of 5 landed")
        await press(await opened(page, "apply"), "Commit", "4 commits", text="morning")
        assert files("morning") == ["colour", "extra", "gated", "published"]

        # The batch has ended. A request for a change hosts it again.
        await page.locator("#item-0").click()
        await expect(page.locator("#item-changes .add")).to_have_text("red")
        await press(await opened(page, "retry"), "Retry", "asks", text="[run echo blue > colour]")
        await expect(page.locator("#item-changes .add").first).to_have_text("blue", **PATIENT)
        await expect(page.locator(".superseded")).to_have_count(2)
        await page.get_by_role("link", name=name, exact=True).click()
        await verdict("4 of 5 landed")

        # A page from before all this still has the first answer's button.
        async with httpx.AsyncClient(trust_env=False) as client:
            origin = {"origin": answer.url.partition("/act")[0]}
            again = await client.post(answer.url, content=answer.post_data, headers=origin)
        assert (again.status_code, "Nothing was done" in again.text) == (409, True)

        sh(repo, "echo later > later; git add later; git commit -qm later")
        await press(await opened(page, "rebase"), "Rebase", "")
        await expect(page.locator("header")).to_contain_text(
            sh(repo, "git rev-parse HEAD")[:12], **PATIENT
        )
        await verdict("4 of 5 landed")
        await press(await opened(page, "apply"), "Commit", "old tip", text="morning")
        assert sh(repo, "git show morning:colour morning:later").split() == ["blue", "later"]
        assert sh(repo, "git rev-list --count main..morning") == "4"

        applying = await opened(page, "apply")
        await applying.get_by_label("A branch for each item").check()
        await press(applying, "Commit", "each/extra", text="each")
        assert (files("each/extra"), files("each/asks")) == (["extra"], ["colour"])

        await press(await opened(page, "add"), "Add", "slow", item="slow", text="[sleep]")
        await expect(page.locator("#item-5")).to_contain_text("running", **PATIENT)
        await press(page.locator("#action-cancel"), "Cancel", "to stop")
        await verdict("4 of 6 landed (cancelled)")

        # A single run, whose host dies while it waits at the gate.
        run, task = unique("single"), "[gate echo gated > single]"
        words = ("run", "graph.json", "--id", run, "--app", "app.py", "--task", task)
        host = await cli.start(*words, env=reaching(model))
        await page.get_by_role("link", name="Retinue", exact=True).click()
        await page.locator("#work").get_by_role("link", name=run).click(**PATIENT)
        await expect(need("May this go out?")).to_be_visible(**PATIENT)
        host.signal(signal.SIGKILL)
        await press(need("It has no host"), "Resume", "in the background")
        await press(need("May this go out?"), "hold", "Chose hold")
        await press(need("The graph stopped it"), "Retry", "back", text="[run echo two > single]")
        await press(need("May this go out?"), "ship", "Chose ship")
        sh(repo, "echo last > last; git add last; git commit -qm last")
        await press(await opened(page, "rebase"), "Rebase", "being moved")
        await expect(page.locator("header")).to_contain_text(
            sh(repo, "git rev-parse HEAD")[:12], **PATIENT
        )
        await press(await opened(page, "apply"), "Commit", "1 commit", text="single")
        assert sh(repo, "git show single:single single:last").split() == ["two", "last"]
        await until(lambda: not leftovers(home) and not any(map(has_live_owner, leases.iterdir())))

    ui.signal(signal.SIGINT)
    assert (await ui.done()).status == 0, ui.err
    await expect(page.locator("#offline")).to_contain_text("retinue ui does not answer")
    assert not problems
