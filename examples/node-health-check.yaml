# Reboots a node whose condition AMDGPUUnhealthy has been True for five minutes. It needs the chart
# with nodeCondition.enabled, and Medik8s's Node Health Check and Self Node Remediation operators.
# The node is not drained first: all its pods end.
# See docs/kubernetes.md.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: amd-gpus
spec:
  selector:
    matchExpressions:
      - {key: feature.node.kubernetes.io/amd-gpu, operator: Exists}  # a label of your GPU nodes
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  # Unknown is left out: it tells of a problem of the exporter, which a reboot may not mend.
  unhealthyConditions:
    - {type: AMDGPUUnhealthy, status: "True", duration: 5m}
  # While more nodes than this are unhealthy, no further one is touched. A share is rounded up.
  # A count must not exceed the number of selected nodes, or the operator never acts.
  maxUnhealthy: 10%
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    name: self-node-remediation-automatic-strategy-template  # the operator makes it
    namespace: operators  # where that operator runs
