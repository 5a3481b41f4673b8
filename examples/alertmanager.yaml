# Pages for critical alerts, files warnings, and drops the rest. Put your own receivers in.
route:
  receiver: nobody
  group_by: [instance]  # one notification for all that is wrong with a node
  routes:
    - {receiver: pager, matchers: [severity = critical]}
    - {receiver: tickets, matchers: [severity = warning]}
receivers:
  - name: nobody
  - name: pager
    webhook_configs: [{url: "http://127.0.0.1:5001/pager"}]
  - name: tickets
    webhook_configs: [{url: "http://127.0.0.1:5001/tickets"}]
