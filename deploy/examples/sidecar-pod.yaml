# The smallest sidecar. It reads the Secret through nginx's own mount, and has no way back.
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  shareProcessNamespace: true
  serviceAccountName: web
  securityContext: {runAsNonRoot: true, runAsUser: 101, runAsGroup: 101}
  containers:
    - name: nginx
      image: nginxinc/nginx-unprivileged
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: config, mountPath: /etc/nginx}
        - {name: tls, mountPath: /etc/tls}
    - name: afresh
      image: registry.example/afresh:0.1.0 # yours
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args:
        - watch
        - --process-name=nginx
        - --in-target
        - --cert=/etc/tls/tls.crt
        - --key=/etc/tls/tls.key
        - --signal=HUP
        - --verify=tls://127.0.0.1:8443
        - --kube-events
      env:
        - {name: AFRESH_STATUS_ADDR, value: ":9779"}
  volumes:
    - {name: config, configMap: {name: web}}
    - {name: tls, secret: {secretName: web}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
---
# Only --kube-events needs these two.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: web}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: web}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: web}
subjects:
  - {kind: ServiceAccount, name: web}
