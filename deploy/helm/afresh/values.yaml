image:
  # Required. No image is published: build the Dockerfile and push it to your own registry.
  # Every injected pod pulls it too.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Act, and have rights, only in these namespaces. All, if empty.
namespaces: []

# Also roll the workloads that have Reloader's annotations. Uninstall Reloader first.
reloaderAnnotations: false

webhook:
  enabled: true
  port: 8443
  # The `resources` of injected containers. If empty, the kinds that the program declares.
  resources: {}
  # A TLS Secret for NAME.NAMESPACE.svc. With one, the controller needs no right to change the
  # webhook's configuration. Give its CA in `caBundle`, or by an annotation for cert-manager.
  tlsSecret: ""
  # In PEM.
  caBundle: ""
  annotations: {}

# The webhook fails open, so with one replica a pod may start without afresh during an upgrade.
replicas: 2
logFormat: text

# These two need the Prometheus operator, and the labels that your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

resources:
  requests:
    cpu: 10m
    memory: 64Mi

podAnnotations: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
priorityClassName: ""
