apiVersion: audit.k8s.io/v1
kind: Policy
metadata: {name: everything}
omitStages: [RequestReceived]
omitManagedFields: true
rules:
- level: None
  users: [probe]
  nonResourceURLs: [/healthz*]
- level: RequestResponse
  verbs: [create]
  namespaces: [default]
  omitStages: [Panic]
  resources:
  - group: apps
    resources: [deployments]
    resourceNames: [web]
