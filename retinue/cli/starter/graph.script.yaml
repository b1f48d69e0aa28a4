# Plays the model of graph.yaml, so that a run needs no key. The sandbox and the check are real.
- when: {tool: spawn_worker} # the lead
  turns:
    - call: {tool: spawn_worker, arguments: {worker: coder, task: "Please run `{{command}}`."}}
    - say: "Done: {{result.reply}}"
- when: {tool: bash} # the coder
  turns:
    - call: {tool: bash, arguments: {command: "{{command}}"}}
    - say: "{{result}}"
