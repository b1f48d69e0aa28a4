"""examples/tools, run as its first lines say."""

from retinue import open_run
from tests.needs import until
from tests.runs import ROOT, unique

EXAMPLE = ROOT / "examples" / "tools"


async def test_the_shop_refunds_an_order_from_its_database_once_that_is_approved(home, cli):
    run_id = unique("shop")
    host = await cli.start(
        *("run", EXAMPLE / "shop.yaml", "--app", EXAMPLE / "shop.py"),
        *("--script", EXAMPLE / "shop.script.yaml", "--id", run_id, "--json"),
    )
    await until(lambda: "latest_order" in host.err or host.process.returncode is not None, 120)
    assert host.process.returncode is None, host.err
    run = await open_run(run_id)
    (waiting,) = await until(run.approvals)
    await run.approve(waiting.call_id)

    assert waiting.tool == "refund"
    result = (await host.done()).json["result"]
    assert result["out"]["content"] == "Refunded 4200 cents for the kettle."
