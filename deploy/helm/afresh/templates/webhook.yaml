{{- if .Values.webhook.enabled }}
apiVersion: v1
kind: Service
{{ include "afresh.metadata" . }}
spec:
  selector:
    {{- include "afresh.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Name | quote }}
  labels:
    {{- include "afresh.labels" . | nindent 4 }}
  {{- with .Values.webhook.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
  - name: pods.afresh.invalid
    {{- include "afresh.webhook" . | nindent 4 }}
    # A later webhook may add the annotation, or the first volume.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: annotated
        expression: has(object.metadata.annotations) && 'afresh/reload' in object.metadata.annotations
  # It changes nothing. Whoever applies a workload sees its warnings, and nobody sees a pod's.
  - name: workloads.afresh.invalid
    {{- include "afresh.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: by-a-person
        expression: >-
          !(request.userInfo.username in [{{ printf "system:serviceaccount:%s:%s" .Release.Namespace .Release.Name | quote }}, "system:kube-controller-manager"]) &&
          !request.userInfo.username.startsWith("system:serviceaccount:kube-system:")
      - name: annotated
        expression: >-
          [object, has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec.template : object.spec.template].exists(it,
            has(it.metadata) && has(it.metadata.annotations) && it.metadata.annotations.exists(key, key.matches('^afresh[./]')))
{{- end }}
