# OpenCode, in a sandbox, looks up an order in the host's database and refunds it. In this folder:
#   retinue run shop.yaml --app shop.py --script shop.script.yaml --id shop    (no key needed)
# The refund waits for you. In another terminal, with the call id that the run shows:
#   retinue approve shop CALL_ID
nodes:
  - id: lead
    profile:
      name: lead
      harness: cli-base
      model: &model {provider: tangle-router, default: glm-5.3}
      tools: {agent_runtime_coordination_spawn_worker: true}
      prompt:
        systemPrompt: Pass the job to your clerk, and tell the user what came back.
  - id: clerk
    profile:
      name: clerk
      harness: opencode
      model: *model
      tools: {latest_order: true, refund: true}
      prompt:
        systemPrompt: You handle refunds. Report the refund tool's answer word for word.
edges:
  - {kind: delegates, from: lead, to: clerk, directive: delegates/worker-brief/v1}
deliverable:
  describe: Refund the latest order of customer `C-17`.
  check: {matches: 'Refunded \d+ cents'}
budget: {maxIterations: 3, maxTokens: 400_000, deadlineMs: 3_600_000}
perWorker: {maxTokens: 200_000}
