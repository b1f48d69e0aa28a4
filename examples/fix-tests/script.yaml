# Stands in for the model: the first attempt mends one bug of two, and the second builds on it.
- when: {tool: spawn_worker}
  turns:
    - call: {tool: spawn_worker, arguments: {worker: coder, task: "{{task}}"}}
    - call:
        tool: spawn_worker
        arguments:
          worker: coder
          task: "Finish the job. The check said: {{result.reason}}"
          startFrom: "{{result.workerId}}"
    - say: "{{result.reply}}"
- when: {task: The check said}
  turns:
    - call:
        tool: bash
        arguments: {command: "sed -i 's/parts\\[:1]/parts/' src/durations.py"}
    - say: Every part of a duration now counts.
- turns:
    - call: {tool: read_ticket, arguments: {number: 7}}
    - call:
        tool: bash
        arguments: {command: "sed -i 's/3600}/3600, \"d\": 86_400}/' src/durations.py"}
    - say: Days are now a unit.
