# The controller puts the key of its digests here.
apiVersion: v1
kind: Secret
{{ include "afresh.metadata" . }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "afresh.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "afresh.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "afresh.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "afresh.selector" . | nindent 14 }}
      containers:
        - name: afresh
          image: {{ include "afresh.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - {{ printf "--name=%s" .Release.Name | quote }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.reloaderAnnotations }}
            - --reloader-annotations
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - --webhook-addr=:{{ .Values.webhook.port }}
            - {{ printf "--image=%s" (include "afresh.image" .) | quote }}
            {{- with .Values.webhook.resources }}
            - {{ printf "--resources=%s" (toJson .) | quote }}
            {{- end }}
            {{- if .Values.webhook.tlsSecret }}
            - --webhook-tls=/tls
            {{- end }}
            {{- end }}
          env:
            - name: AFRESH_STATUS_ADDR
              value: ":9779"
          ports:
            - name: afresh
              containerPort: 9779
            {{- if .Values.webhook.enabled }}
            - name: webhook
              containerPort: {{ .Values.webhook.port }}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: afresh}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: afresh}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - name: tls
              mountPath: {{ ternary "/tmp" "/tls" (empty .Values.webhook.tlsSecret) }}
      volumes:
        - name: tls
          {{- with .Values.webhook.tlsSecret }}
          secret: {secretName: {{ . | quote }}}
          {{- else }}
          emptyDir: {medium: Memory}
          {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "afresh.metadata" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "afresh.selector" . | nindent 6 }}
{{- end }}
