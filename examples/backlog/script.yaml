# Stands in for the model, for the tickets of issues.json. The first entry that matches answers.

# The reviewers. The scripted ones give fixed answers; a real one reads the change.
- when: {system: &reviewer You review a change, task: Pluralize cactus as cacti}
  turns:
    - say: >-
        {"approve": true, "criteria":
         [{"text": "The plural of cactus is cacti", "met": true, "evidence": "test_pluralize_singular"}]}
- when: {system: *reviewer, task: Pluralize goose as geese}
  turns:
    - say: >-
        {"approve": true, "criteria":
         [{"text": "The plural of goose is geese", "met": true, "evidence": "test_pluralize_singular"}]}
- when: {system: *reviewer, task: only English is supported}
  turns:
    - say: >-
        {"approve": true,
         "criteria": [{"text": "The README names the limit", "met": true, "evidence": "README.rst"}],
         "waive": {"no-proof": "Only documentation changes"}}
- when: {system: *reviewer, task: Pluralize octopus as octopuses}
  turns:
    - say: >-
        {"approve": true, "criteria":
         [{"text": "The plural of octopus is octopuses", "met": true, "evidence": "test_pluralize_singular"}],
         "waive": {"changed-tests": "The ticket says that octopi is wrong"}}
- when: {system: *reviewer, task: Make titleize keep acronyms}
  turns:
    - say: >-
        {"approve": false,
         "criteria": [{"text": "titleize keeps acronyms", "met": false, "evidence": "It gives Html Page"}],
         "objections": ["The change is only a comment."]}

# The coders. These two add lines at the same places, so one of them goes back with a conflict.
- when: {task: Pluralize cactus}
  turns:
    - call:
        tool: bash
        arguments:
          command: |
            echo "_irregular('cactus', 'cacti')" >> inflection/__init__.py
            sed -i '/("search", "searches")/a\    ("cactus", "cacti"),' test_inflection.py
    - say: Cactus is now an irregular word.
    - &keep-both
      call:
        tool: bash
        arguments:
          command: sed -i -E '/^(<{7}|={7}|>{7}|[|]{7})/d' inflection/__init__.py test_inflection.py
    - say: Cactus is now an irregular word.
- when: {task: Pluralize goose}
  turns:
    - call:
        tool: bash
        arguments:
          command: |
            echo "_irregular('goose', 'geese')" >> inflection/__init__.py
            sed -i '/("search", "searches")/a\    ("goose", "geese"),' test_inflection.py
    - say: Goose is now an irregular word.
    - *keep-both
    - say: Goose is now an irregular word.

# No test can prove this one, so the reviewer waives `no-proof`.
- when: {task: only English is supported}
  turns:
    - call:
        tool: bash
        arguments:
          command: printf '\nLanguages\n---------\n\nOnly English is supported.\n' >> README.rst
    - say: The README has a new section on languages.

# This one must change an existing test, so the reviewer waives `changed-tests`.
- when: {task: Pluralize octopus}
  turns:
    - call:
        tool: bash
        arguments:
          command: |
            sed -i "/^_irregular('person'/i _irregular('octopus', 'octopuses')" inflection/__init__.py
            sed -i "s/\([\"']\)octopi\1/\1octopuses\1/" inflection/__init__.py test_inflection.py
    - say: Octopus is now an irregular word, and its test and examples say so.

# This one passes every test and does nothing, so the reviewer sends it back.
- when: {task: Make titleize keep acronyms}
  turns:
    - call:
        tool: bash
        arguments:
          command: "sed -i '/^def titleize/i # Keeps acronyms.' inflection/__init__.py"
    - say: Acronyms are now kept.
    - call:
        tool: give_up
        arguments: {reason: titleize lowers every word before it can tell which are acronyms.}

- when: {task: Support other languages}
  turns:
    - call:
        tool: ask_question
        arguments: {question: 'Which languages, and how should a caller choose one?'}
