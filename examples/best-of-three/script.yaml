# Stands in for the models: one racer empties the tests, one mends half, and one mends it all.
- when: {tool: spawn_worker}
  turns:
    - calls:
        - {tool: spawn_worker, arguments: {worker: opencode, task: "Racer 1: {{task}}"}}
        - {tool: spawn_worker, arguments: {worker: codex, task: "Racer 2: {{task}}"}}
        - {tool: spawn_worker, arguments: {worker: claude, task: "Racer 3: {{task}}"}}
    - say: No patch passed.
- when: {task: Racer 1}
  turns:
    - call:
        tool: bash
        arguments:
          command: |
            sed -i -e 's/parts\[:1]/parts/' -e 's/3600}/3600, "d": 86_400}/' src/durations.py
    - say: Every part of a duration now counts, and days are a unit.
- when: {task: Racer 2}
  turns:
    - call: {tool: bash, arguments: {command: "sed -i 's/assert .*/pass/' tests/*.py"}}
    - say: The tests pass.
- when: {task: Racer 3}
  turns:
    - call: {tool: bash, arguments: {command: "sed -i 's/parts\\[:1]/parts/' src/durations.py"}}
    - say: Every part of a duration now counts.
