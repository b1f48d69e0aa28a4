"""Every activity that a host registers."""

from collections.abc import Callable
from typing import Any

from retinue.activities.agent import run_agent, save_agent_log
from retinue.activities.batch import (
    change_batch,
    finish_batch,
    grade_case,
    graded_patches,
    load_checks,
    load_items,
    move_patches,
    prepare_batch,
    prepare_item,
    store_items,
    wait_for_item,
)
from retinue.activities.checks import check_command, check_output, summarize_patch
from retinue.activities.flow import load_text, run_command, show_diff, store_text
from retinue.activities.lead import observe_worker
from retinue.activities.model import compact_conversation, model_turn, save_conversation
from retinue.activities.run import notify, prepare_run, resolve_graph, wait_for_place
from retinue.activities.sandbox import (
    acquire_slot,
    clean_up_delegation,
    create_sandbox,
    delete_sandbox,
    wait_for_capacity,
    wait_for_slot,
)
from retinue.activities.sharing import check_sandbox, join_sandbox, leave_sandbox
from retinue.activities.tools import host_tool, read_instructions, sandbox_tool, tools_and_turn
from retinue.activities.waiting import (
    cancel_with_batch,
    cancel_with_parent,
    wait_for_run,
    wait_for_worker,
)
from retinue.activities.workspace import (
    collect_patch,
    install_workspace,
    merge_patches,
    pin_workspace,
    prepare_workspace,
)

ACTIVITIES: tuple[Callable[..., Any], ...] = (
    resolve_graph,
    prepare_run,
    wait_for_place,
    notify,
    wait_for_run,
    wait_for_worker,
    cancel_with_batch,
    cancel_with_parent,
    observe_worker,
    pin_workspace,
    install_workspace,
    model_turn,
    tools_and_turn,
    compact_conversation,
    save_conversation,
    host_tool,
    acquire_slot,
    wait_for_slot,
    create_sandbox,
    wait_for_capacity,
    check_sandbox,
    join_sandbox,
    leave_sandbox,
    prepare_workspace,
    read_instructions,
    sandbox_tool,
    run_agent,
    save_agent_log,
    collect_patch,
    merge_patches,
    summarize_patch,
    run_command,
    show_diff,
    store_text,
    load_text,
    check_output,
    check_command,
    prepare_batch,
    prepare_item,
    load_checks,
    change_batch,
    load_items,
    grade_case,
    graded_patches,
    move_patches,
    wait_for_item,
    store_items,
    finish_batch,
    delete_sandbox,
    clean_up_delegation,
)
