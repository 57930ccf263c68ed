# What --lease needs. Apply it in the pod's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: app-afresh-lease # yours: one for each workload
rules:
  # Kubernetes cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [app] # yours: the value of --lease
    verbs: [get, update]
  # The readiness of this pod and of its peers.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # No restart begins while a budget allows no disruption.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: app-afresh-lease # yours
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: app-afresh-lease # yours
subjects:
  - kind: ServiceAccount
    name: app # yours: the pod's service account
