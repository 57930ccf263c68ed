apiVersion: v1
kind: ServiceAccount
{{ include "afresh.metadata" . }}
{{- range .Values.namespaces | default (list "") }}
{{- include "afresh.role" (list $ "workloads" .) }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}
{{- include "afresh.role" (list . "leader" .Release.Namespace) }}
rules:
  # Kubernetes cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get, update]
{{- if .Values.webhook.enabled }}
{{- include "afresh.role" (list . "webhook" "") }}
rules:
  # To warn of a workload that may not use its Lease.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- if not .Values.webhook.tlsSecret }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get, update]
  {{- end }}
{{- end }}
---
# For workloads with `afresh/reload: restart`. Nothing is bound to it here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-restarts" .Release.Name | quote }}
  labels:
    {{- include "afresh.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
