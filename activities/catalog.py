"""Every activity that a host registers."""

from collections.abc import Callable
from typing import Any

from retinue.activities.agents import run_agent, save_agent_log
from retinue.activities.checks import check_command, check_output
from retinue.activities.host_tools import host_tool
from retinue.activities.preflight import pin_workspace, prepare_run
from retinue.activities.sandbox_tools import sandbox_tool
from retinue.activities.sandboxes import await_seat, create_sandbox, delete_sandbox, take_seat
from retinue.activities.sweep import salvage
from retinue.activities.turns import model_turn
from retinue.activities.workspace import collect_patch, furnish_workspace

ACTIVITIES: tuple[Callable[..., Any], ...] = (
    prepare_run,
    pin_workspace,
    model_turn,
    host_tool,
    take_seat,
    await_seat,
    create_sandbox,
    furnish_workspace,
    sandbox_tool,
    run_agent,
    save_agent_log,
    collect_patch,
    check_output,
    check_command,
    delete_sandbox,
    salvage,
)
