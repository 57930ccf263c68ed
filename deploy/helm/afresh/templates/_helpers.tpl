{{- define "afresh.selector" -}}
afresh/controller: {{ .Release.Name | quote }}
{{- end }}

{{- define "afresh.labels" -}}
{{ include "afresh.selector" . }}
app.kubernetes.io/name: afresh
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object that is named as the release, in its namespace. */}}
{{- define "afresh.metadata" -}}
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "afresh.labels" . | nindent 4 }}
{{- end }}

{{- define "afresh.image" -}}
{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Grants a role to the controller, and begins it. Takes the root context, a name and a namespace. */}}
{{- define "afresh.role" }}
{{- $root := index . 0 }}
{{- $name := printf "%s-%s" $root.Release.Name (index . 1) }}
{{- $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "afresh.labels" $root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $root.Release.Name | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "afresh.labels" $root | nindent 4 }}
{{- end }}

{{/* What both webhooks share. */}}
{{- define "afresh.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
# A pod without afresh is better than no pod.
failurePolicy: Ignore
timeoutSeconds: 5
clientConfig:
  service:
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
  {{- if and .Values.webhook.tlsSecret .Values.webhook.caBundle }}
  caBundle: {{ b64enc .Values.webhook.caBundle }}
  {{- end }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    {{- with .Values.namespaces }}
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
{{- end }}
