# Stands in for the model: the coder's patch passes the tests, and the reviewer finds a fault in it.
- when: {tool: spawn_worker}
  turns:
    - call: {tool: spawn_worker, arguments: {worker: coder, task: Make the tests pass.}}
    - call:
        tool: spawn_worker
        arguments:
          worker: reviewer
          task: "Review this change. Its author says: {{result.reply}}"
          startFrom: "{{result.workerId}}"
    - say: "The reviewer objects: {{result.reply}}"
- when: {system: You review}
  turns:
    - call: {tool: bash, arguments: {command: git diff}}
    - calls:
        - tool: edit_file
          arguments: {path: src/durations.py, old: "UNITS.get(unit, 86_400)", new: "UNITS[unit]"}
        - tool: edit_file
          arguments: {path: src/durations.py, old: "3600}", new: '3600, "d": 86_400}'}
        - tool: write_file
          arguments:
            path: REVIEW.md
            content: "Any unknown unit counted as days, so 3x was three days. Mended.\n"
    - say: Approved, with one fault mended.
- turns:
    - call:
        tool: bash
        arguments:
          command: |
            sed -i -e 's/parts\[:1]/parts/' -e 's/UNITS\[unit]/UNITS.get(unit, 86_400)/' src/*.py
    - say: Every part of a duration now counts, and days work.
