"""How often an activity is tried, and how Temporal's errors are told apart."""

import asyncio
import time
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from retinue import Host, Unavailable
from retinue.activities import BY_NAME, ActivitySpec
from retinue.core.payloads.deployment import VERSION, DeploymentConfig, fingerprint_of
from retinue.host import attempts, workflow_client
from retinue.host.server_errors import workflow_not_found
from retinue.runtime.interceptor import HostInterceptor, _require_deployment
from retinue.workflows.common.activity_runner import ActivityRunner
from tests.runs import unique

pytestmark = pytest.mark.usefixtures("home")


@workflow.defn(sandboxed=False)
class OneStep:
    @workflow.run
    async def run(self) -> str:
        policy = RetryPolicy(timedelta(milliseconds=10), backoff_coefficient=1)
        return await workflow.execute_activity(
            "step", "", start_to_close_timeout=timedelta(seconds=30), retry_policy=policy
        )


async def run_step(monkeypatch, *, lost, errors, hosts_die=True):
    """An activity whose first `lost` attempts get no answer, and whose next `errors` fail."""
    ran = []

    class Losing(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            if activity.info().attempt <= lost:
                if hosts_die:
                    interceptor.started = time.time()  # as the next host would have it
                raise ApplicationError("no answer")
            return await super().execute_activity(input)

    class Outermost(Interceptor):
        def intercept_activity(self, next):
            return Losing(next)

    @activity.defn(name="step")
    async def step(_: str) -> str:
        ran.append(activity.info().attempt)
        if len(ran) <= errors:
            raise Unavailable("not now")
        return "done"

    monkeypatch.setitem(BY_NAME, "step", None)  # so that it is removed afterwards
    ActivitySpec("step", str, attempts=2)
    async with Host() as host:
        context, queue = host._launcher.context, unique("queue")
        interceptor = HostInterceptor(context)
        async with (
            interceptor.heartbeater.running(),
            Worker(
                context.client,
                task_queue=queue,
                workflows=[OneStep],
                activities=[step],
                interceptors=[Outermost(), interceptor],
            ),
        ):
            try:
                end = await context.client.execute_workflow(
                    OneStep.run, id=unique(), task_queue=queue
                )
            except WorkflowFailureError as error:
                end = error.cause.cause.message
    return end, ran


async def test_attempts_that_were_lost_do_not_use_up_the_retries_for_errors(monkeypatch):
    assert await run_step(monkeypatch, lost=8, errors=1) == ("done", [9, 10])
    assert await run_step(monkeypatch, lost=8, errors=9) == ("not now", [9, 10])


async def test_a_step_that_keeps_taking_its_host_down_is_given_up(monkeypatch):
    end, ran = await run_step(monkeypatch, lost=attempts.MAX_LOST, errors=0)

    assert "20 hosts in a row died or froze while running step" in end
    assert ran == []


async def test_a_host_that_outlived_the_lost_attempts_runs_the_step(monkeypatch):
    """As when an overloaded server times them out."""
    lost = attempts.MAX_LOST

    assert await run_step(monkeypatch, lost=lost, errors=0, hosts_die=False) == ("done", [lost + 1])


def test_a_host_takes_no_part_in_a_run_of_a_later_release():
    for version in (2, VERSION):
        _require_deployment(fingerprint_of("abc", version), "abc")
    with pytest.raises(Exception, match="upgrade this host"):
        _require_deployment(fingerprint_of("abc", VERSION + 1), "abc")
    with pytest.raises(RuntimeError, match="upgrade this host"):
        ActivityRunner(None).configure(DeploymentConfig.model_construct(version=VERSION + 1))


async def test_a_missing_workflow_is_told_from_a_missing_namespace(shared_server):
    async def missing(namespace):
        client = await Client.connect(shared_server.address, namespace=namespace)
        with pytest.raises(RPCError) as raised:
            await client.get_workflow_handle("my-namespace-run").describe()
        assert raised.value.status == RPCStatusCode.NOT_FOUND
        return workflow_not_found(raised.value)

    assert (await missing("default"), await missing("nowhere")) == (True, False)


async def test_a_request_with_bad_credentials_is_not_repeated_for_ever():
    async def request():
        raise RPCError("expired", RPCStatusCode.UNAUTHENTICATED, b"")

    with pytest.raises(RPCError, match="expired"):
        await asyncio.wait_for(workflow_client._with_retries(request), 5)
