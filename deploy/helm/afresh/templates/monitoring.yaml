{{- if .Values.podMonitor.enabled }}
{{- range $suffix, $label := dict "controller" "afresh/controller" "injected" "afresh/injected" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ printf "%s-%s" $.Release.Name $suffix | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ include "afresh.labels" $ | fromYaml | merge (deepCopy $.Values.podMonitor.labels) | toJson }}
spec:
  selector:
    matchExpressions:
      - {key: {{ $label }}, operator: Exists}
  {{- if eq $suffix "injected" }}
  namespaceSelector: {{ ternary (dict "any" true) (dict "matchNames" $.Values.namespaces) (empty $.Values.namespaces) | toJson }}
  {{- end }}
  podMetricsEndpoints:
    - port: afresh
      {{- if eq $suffix "injected" }}
      # Every injected rule has the same name, so the alerts would merge workloads.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_controller_name], targetLabel: owner}
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "afresh.labels" . | fromYaml | merge (deepCopy .Values.alerts.labels) | toJson }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "afresh.labels" . | fromYaml | merge (deepCopy .Values.dashboard.labels) | toJson }}
data:
  afresh.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
