# Pages for critical alerts, files warnings, and drops the rest. Put your own receivers in.
route:
  receiver: nobody
  group_by: [cluster, instance]  # one notification for all that is wrong with a node
  routes:
    # Cooling fails for a rack or a room, so its alerts are one notification for the cluster.
    - matchers: [action = check_cooling]
      group_by: [cluster, action]
      routes:
        - {receiver: pager, matchers: [severity = critical], group_wait: 1m}
        - {receiver: tickets, matchers: [severity = warning], group_wait: 5m}
    # A fault of the API server, or of the device plugin's DaemonSet, reaches every node at once.
    - matchers: ['feature =~ "node_condition|device_taints|device_plugin|pod_metadata"']
      group_by: [cluster, alertname]
      group_wait: 5m
      receiver: tickets
    - {receiver: pager, matchers: [severity = critical]}
    - {receiver: tickets, matchers: [severity = warning]}
inhibit_rules:
  # Whoever is paged for the hottest nodes needs no ticket for the warm ones.
  - source_matchers: [action = check_cooling, severity = critical]
    target_matchers: [action = check_cooling, severity = warning]
    equal: [cluster]
receivers:
  - name: nobody
  - name: pager
    webhook_configs: [{url: "http://127.0.0.1:5001/pager"}]
  - name: tickets
    webhook_configs: [{url: "http://127.0.0.1:5001/tickets"}]
