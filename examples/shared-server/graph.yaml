# A coder on OpenCode starts a server, and a tester on Claude Code calls it, in one sandbox.
#   sh examples/make-repo.sh
#   retinue run examples/shared-server/graph.yaml \
#     --script examples/shared-server/script.yaml --patch served.patch
# Without --script it uses OPENAI_API_KEY and ANTHROPIC_API_KEY.
name: shared-server
nodes:
  - id: coder
    sharedSandbox: dev
    profile:
      harness: opencode
      model: {provider: openai, default: gpt-6.1-terra}
      prompt: {systemPrompt: "Write the code under src/, and leave the server running."}
  - id: tester
    sharedSandbox: dev
    output:
      type: object
      required: [works, answer]
      properties: {works: {type: boolean}, answer: {type: string}}
    profile:
      harness: claude-code
      model: {provider: anthropic, default: claude-haiku-5-5}
      prompt: {systemPrompt: You test the running server over HTTP. Do not start or change it.}
entry: [coder]
edges:
  - {kind: routes, from: coder, to: tester}
  - {kind: routes, from: tester, to: {finish: works}, when: {pointer: /works, equals: true}}
  - {kind: routes, from: tester, to: {stop: broken}}
workspace: {repo: ../repo}
deliverable:
  describe: Make the tests pass, and serve durations on port 8000, so that GET /1h30m gives 5400.
  check: {command: python3 -m unittest discover -s tests, allow: [src/]}
budget: {maxTokens: 1_500_000, maxUsd: 2, deadlineMs: 1_200_000}
