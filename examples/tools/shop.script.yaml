# Stands in for the model of shop.yaml. It knows no order: each step uses what the last returned.
- when: {tool: spawn_worker}
  turns:
    - call: {tool: spawn_worker, arguments: {worker: clerk, task: "{{task}}"}}
    - say: "The clerk reports: {{result.reply}}"
- when: {tool: refund}
  turns:
    - call: {tool: latest_order, arguments: {customer: "{{command}}"}}
    - call: {tool: refund, arguments: {order: "{{result.id}}"}}
    - say: "{{result}}"
