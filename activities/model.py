"""The built-in agent loop's activities: a model turn, compaction, and saving a conversation."""

import base64
import json
import time
from collections.abc import Sequence

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError

from retinue.activities import COMPACT_CONVERSATION, MODEL_TURN, SAVE_CONVERSATION
from retinue.core.errors import RetinueError
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.payloads.agent import AgentProgress, SavedConversation, TokenClaims
from retinue.core.payloads.model import (
    CompactInput,
    CompactResult,
    ConversationInput,
    Message,
    ModelToolCall,
    ModelTurnInput,
    ModelTurnResult,
)
from retinue.core.records.spend import Spend, tokens_in
from retinue.core.records.text import MAX_REASON_BYTES, cut, json_size, one_line
from retinue.core.records.waits import ModelWait
from retinue.core.redaction import redact
from retinue.host.context import current_host
from retinue.host.conversations import ConversationStore
from retinue.host.heartbeats import end_wait, last_progress, set_heartbeat_details
from retinue.host.workflow_client import WorkflowSession
from retinue.models.access import AccessWait, HostStopping, record_of
from retinue.models.compaction import SummaryPlan, drop_old_output, plan_summary, with_team
from retinue.models.conversation import Conversation, images_in, without_images
from retinue.models.prompt import ModelPrompt
from retinue.models.turn import Completion, ModelError, complete
from retinue.models.unfinished import why_unfinished

_MESSAGE = 8_000  # bytes above which a model's message goes to the blob store
_ARGUMENTS = 128_000  # bytes above which one call's arguments go there
_ALL_ARGUMENTS = 800_000
_LEFT_WAITING = "waiting for the next host to call the model"

_conversations = ConversationStore()  # pages are named by their content, so hosts can share it

log = structlog.get_logger()


class ModelCalls:
    """Makes the model calls of one activity, and adds up their spend."""

    def __init__(self, args: ModelTurnInput) -> None:
        self._args, self._host = args, current_host()
        self._endpoint = self._host.registry.endpoint_of_run(args.model.provider)
        # An attempt that died with its host may have been billed, and nobody can say for how much.
        # That holds after a wait too, since the call may have been made again since the heartbeat.
        lost = activity.info().attempt - 1
        if last_progress().doing == _LEFT_WAITING:
            lost = 0
            end_wait()
        self.spend = args.model.estimate(args.input_tokens * lost, 0) if lost else Spend()

    async def complete(self, prompt: ModelPrompt) -> Completion:
        args, provider = self._args, self._args.model.provider
        record = record_of(self._host.answered, args.work_id, provider) if args.work_id else None
        try:
            completion = await complete(
                self._host.http,
                self._endpoint,
                self._args.model,
                prompt,
                max_output=self._args.max_output,
                deadline=self._args.deadline,
                on_wait=_report_wait,
                access=AccessWait(provider, self._tell_workflow, record, args.turn > 0),
            )
        except HostStopping:
            _report_wait(_LEFT_WAITING)
            raise ApplicationError("the host is stopping", type="HostStopping") from None
        except ModelError as error:
            self.spend += error.spend
            raise
        self.spend += completion.spend
        return completion

    async def _tell_workflow(self, wait: ModelWait) -> None:
        info = activity.info()
        own = TokenClaims(
            workflow_id=info.workflow_id or "", workflow_run_id=info.workflow_run_id or "", nonce=""
        )
        await WorkflowSession(self._host.client, self._host.blobs, own).waits(wait)


def _report_wait(line: str) -> None:
    since = last_progress().waiting_since or time.time()
    set_heartbeat_details(AgentProgress(doing=line, waiting_since=since))


@activity.defn(name=MODEL_TURN.name)
async def model_turn(args: ModelTurnInput) -> ModelTurnResult:
    return await take_turn(args, ModelCalls(args))


async def take_turn(args: ModelTurnInput, calls: ModelCalls) -> ModelTurnResult:
    conversation = await _open(args)
    try:
        conversation, completion = await _next_reply(conversation, calls, args)
    except ModelError as error:
        return ModelTurnResult(
            error=cut(str(error), MAX_REASON_BYTES),
            overflow=error.failure.overflow,
            no_access=error.failure.no_access,
            window=error.window,
            spend=calls.spend,
        )
    log.info(
        "model turn",
        turn=args.turn + 1,
        calls=one_line(" ".join(call.name for call in completion.calls)),
        tokens=completion.spend.tokens.total,
    )
    try:
        return await _recorded(conversation, completion, args, calls.spend)
    except RetinueError as error:  # a retry of the activity would pay for the turn again
        return ModelTurnResult(error=_not_stored(error), spend=calls.spend)


@activity.defn(name=COMPACT_CONVERSATION.name)
async def compact_conversation(args: CompactInput) -> CompactResult:
    conversation = await _open(args)
    # `input_tokens` rests on the provider's own count, so it corrects our estimates.
    scale = args.input_tokens / conversation.estimated_tokens()
    window = int(args.window / max(scale, 1))
    messages: Sequence[Message] = conversation.messages
    result, summary = CompactResult(tokens_before=args.input_tokens), None
    if not args.summarize:
        messages = drop_old_output(messages, window)
    elif (plan := plan_summary(messages, window)).old:
        calls = ModelCalls(args)
        try:
            summary = await _summary(plan, calls)
        except RetinueError as error:
            reason = cut(f"the conversation could not be summarized: {error}", MAX_REASON_BYTES)
            return result.model_copy(update={"error": reason, "spend": calls.spend})
        if not summary.strip():
            reason = "the conversation could not be summarized: the model's summary was empty"
            empty = {"error": reason, "was_empty": True, "spend": calls.spend}
            return result.model_copy(update=empty)
        messages, result = plan.apply(summary), result.model_copy(update={"spend": calls.spend})
    if (messages := tuple(with_team(messages, args.team))) != conversation.messages:
        conversation = conversation.rewritten(messages)
    tokens = round(conversation.estimated_tokens() * scale)
    log.info("conversation compacted", before=args.input_tokens, after=tokens)
    try:
        saved = await _save(conversation, tokens)
    except RetinueError as error:
        return result.model_copy(update={"error": _not_stored(error)})
    return result.model_copy(update={"conversation": saved, "summary": summary and cut(summary)})


@activity.defn(name=SAVE_CONVERSATION.name)
async def save_conversation(args: ConversationInput) -> SavedConversation:
    conversation = await _open(args)
    return await _save(conversation, args.input_tokens)


async def _open(args: ConversationInput) -> Conversation:
    return await _conversations.open(current_host().blobs, args)


async def _save(conversation: Conversation, tokens: int, *, keep: bool = True) -> SavedConversation:
    host = current_host()
    page = await _conversations.save(host.blobs, conversation, keep=keep)
    return SavedConversation(harness=LOOP_HARNESS, last_page=page, tokens=tokens)


async def _next_reply(
    conversation: Conversation, calls: ModelCalls, args: ModelTurnInput
) -> tuple[Conversation, Completion]:
    """If the provider refuses an image, such as a damaged one, continue without it."""
    blobs, messages = current_host().blobs, conversation.messages
    images = {}
    for ref in set(images_in(messages)):
        data = await blobs.get(ref)
        images[ref.digest] = base64.b64encode(data).decode()
    try:
        prompt = ModelPrompt(messages, conversation.header.tools, images, args.cache_seconds)
        return conversation, await calls.complete(prompt)
    except ModelError as error:
        if not (images and error.failure.refuses_an_image):
            raise
    refused = (without_images(message, "the provider refused an image") for message in messages)
    return await _next_reply(conversation.rewritten(refused), calls, args)


async def _summary(plan: SummaryPlan, calls: ModelCalls, shrink: int = 1) -> str:
    try:
        completion = await calls.complete(plan.prompt(shrink))
    except ModelError as error:
        if not error.failure.overflow or shrink >= 8:
            raise
        return await _summary(plan, calls, shrink * 2)
    return completion.text


async def _recorded(
    conversation: Conversation, completion: Completion, args: ModelTurnInput, spend: Spend
) -> ModelTurnResult:
    """Store the turn, and move whatever else is too large for history to the blob store."""
    host, message, usage = current_host(), completion.message, completion.usage
    room = min(_ARGUMENTS, _ALL_ARGUMENTS // max(len(completion.calls), 1))
    calls = [
        ModelToolCall(
            id=call.id,
            name=call.name,
            fault=call.fault and cut(call.fault, 500),
            arguments=call.arguments
            if json_size(call.arguments) <= room
            else await host.blobs.put(call.arguments.encode()),
        )
        for call in completion.calls
    ]
    written = usage.output if usage and usage.output else tokens_in(json_size(message))
    tokens = (usage.input if usage else args.input_tokens) + written
    saved = await _save(conversation.appended([message]), tokens, keep=bool(calls))
    message = {"role": "assistant", "content": completion.text}
    tools = [tool.name for tool in conversation.header.tools]
    inline = json_size(message) <= _MESSAGE
    return ModelTurnResult(
        conversation=saved,
        message=message if inline else await host.blobs.put(json.dumps(message).encode()),
        reply=None if calls else await host.store_text(completion.text),
        unfinished=None
        if calls
        else why_unfinished(completion.text, tools, interim=completion.interim),
        calls=tuple(calls),
        dropped=completion.dropped,
        cut_off=completion.cut_off,
        context_tokens=tokens,
        cached_tokens=usage.cache_read + usage.cache_write if usage else 0,
        window=completion.window,
        spend=spend,
    )


def _not_stored(error: RetinueError) -> str:
    return cut(redact(f"the model's answer could not be stored: {error}"), MAX_REASON_BYTES)
