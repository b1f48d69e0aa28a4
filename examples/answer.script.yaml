# Stands in for the model of answer.yaml. It holds no answer: the command comes from the task, and
# each reply repeats what a tool really returned.
- when: {tool: spawn_worker}
  turns:
    - call:
        tool: spawn_worker
        arguments: {worker: coder, task: "Run `{{command}}` and report the output."}
    - say: "The coder reports: {{result.reply}}"
- when: {tool: bash}
  turns:
    - call: {tool: bash, arguments: {command: "{{command}}"}}
    - say: "{{result}}"
