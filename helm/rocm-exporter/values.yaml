# No image is published. Build one with `make image`, push it to your registry, and name it here.
image:
  repository: localhost/rocm-exporter
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

# Only a privileged pod may open the host's GPUs and kernel log. Without, the exporter reads sysfs.
privileged: true
seLinuxOptions: {}  # under SELinux, an unprivileged pod needs {type: spc_t}

# `auto` makes one only if an option needs it, and no name is given.
serviceAccount:
  create: auto  # or true, false
  name: ""
  annotations: {}

# Lets the pod run on OpenShift, and lets the platform's Prometheus find it.
openshift:
  enabled: false

# Any of the exporter's settings, as in its config file. For example: {expect_gpus: 8}
config: {}

port: 9477
hostNetwork: false

# The host's folders that the exporter reads. All are mounted read-only.
hostPaths:
  sysfs: /sys
  containerLogs: /var/log/containers
  podResources: /var/lib/kubelet/pod-resources

# Each node keeps its GPUs' history in this folder of the host. It outlives the release.
store:
  enabled: true
  hostPath: /var/lib/rocm-exporter  # created if missing

# The fleet service keeps the nodes' bills and faults, so that they outlive the nodes.
fleet:
  enabled: false  # run it in this release, and have the nodes send to it
  url: ""  # have them send to this one, as in another cluster; also set `config.cluster`
  # The chart makes both tokens, which outlive the release. GitOps needs Secrets of your own,
  # each with the key `token`.
  tokenSecretName: ""  # for readers
  nodeTokenSecretName: ""  # for nodes; `url` needs it
  tlsSecretName: ""  # has ca.crt, tls.key, and a tls.crt that is valid for SERVICE.NAMESPACE.svc
  caSecretName: ""  # has the ca.crt that nodes trust for it instead
  # Its key `uri` is postgresql://USER:PASSWORD@HOST/NAME. Without it, the database is a file.
  postgresSecretName: ""
  replicas: 0  # 0 means two with PostgreSQL, and one with the file
  # For the file, which must not be on NFS. The claim outlives the release.
  volume:
    size: 20Gi
    storageClassName: ""
    claimName: ""  # a claim of your own instead
  service:
    type: ClusterIP  # or LoadBalancer, NodePort, for nodes in other clusters
    annotations: {}
  nodeSelector: {}
  tolerations: []
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
    limits:
      memory: 512Mi

# On a node with no AMD GPU the exporter reports none, and raises no alert about GPUs.
nodeSelector:
  kubernetes.io/os: linux
# With no required `nodeAffinity` here, the pod stays off control-plane nodes.
affinity: {}
onControlPlane: false  # set it if those have GPUs, as in a cluster of one node
# GPU nodes are often tainted, and a sick one more often.
tolerations:
  - operator: Exists
priorityClassName: ""  # system-node-critical, so that a full node still runs it; or a name, or none
podLabels: {}
podAnnotations: {}
maxUnavailable: 10%

# There is no CPU limit, because a throttled read looks like a hung GPU.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 640Mi

# `auto` makes the object if the cluster has the Prometheus Operator's CRD for it.
monitor:
  kind: auto  # or PodMonitor, ServiceMonitor, none
  labels: {}  # what your Prometheus selects by, as {release: kube-prometheus-stack}
  interval: 30s  # the rules need a minute or less
  routes: []  # also scrape /metrics/amd or /metrics/dcgm, as [amd, dcgm]
  relabelings: []  # after the chart's own, as [{targetLabel: cluster, replacement: lab}]
  metricRelabelings: []

prometheusRule:
  enabled: auto  # or true, false
  labels: {}
  alertLabels: {}  # added to every alert, for routing
  disabledAlerts: []
  runbookBaseUrl: docs  # where you publish the project's docs folder

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: true
  postgres: false  # also the one that needs a data source for the fleet service's PostgreSQL
  namespace: ""  # the release's
  labels:
    grafana_dashboard: "1"
  annotations: {}

networkPolicy:
  enabled: false
  from: []  # the peers that may connect: Prometheus, and pods with a sidecar

tls:
  secretName: ""  # has tls.crt, tls.key and ca.crt
  serverName: ""  # the name that Prometheus expects in the certificate; by default the Service's

# The chart makes a token, keeps it over upgrades, and has its monitor send it.
auth:
  tokenSecretName: ""  # a Secret of your own instead, with the key `token`; GitOps needs this
  publicMetrics: false  # serve /metrics to callers without the token too
  # Names, each with the bcrypt hash of its password. Sidecars and `kubectl exec` then need one too.
  users: {}
  scrapeSecretName: ""  # has the username and password for Prometheus to send in place of the token

otlp:
  endpoint: ""  # $(NODE_IP) stands for the node's address
  protocol: http/protobuf  # or grpc
  names: opentelemetry  # or prometheus, to push in place of a scrape; `monitor.kind: auto` is then none
  headersSecretName: ""  # its key `headers` becomes OTEL_EXPORTER_OTLP_HEADERS

# Tell AMD's device plugin which GPUs are out of service, whenever AMD's own exporter does not.
devicePlugin:
  enabled: auto  # or false; true also reports a fault until the plugin has asked

# Each of the next three gives the pod an API token. docs/security.md says what that exposes.
# Give each container its pod's workload and these labels. The token can then read every pod.
podMetadata:
  enabled: false
  podLabels: []  # as [team]
  namespaceLabels: []

# Under DRA, keep new claims off each GPU that is out of service. It needs Kubernetes 1.33 or later.
deviceTaints:
  enabled: false

# Publish the condition AMDGPUUnhealthy, and Events, on each Node.
nodeCondition:
  enabled: false
  # Holds each pod to its own Node and that one condition. `auto` makes it on Kubernetes 1.30 and later.
  admissionPolicy: auto  # or true, false

# A hook removes the conditions and taints after an uninstall, and after an upgrade that turns
# their option off. `always` runs it after every upgrade, for tools that use `helm template`.
cleanup: auto  # or always, never

# Each node serves a simulated one, from a pod with no access to the host.
demo:
  enabled: false
  profile: mi300x
  faults: []

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
