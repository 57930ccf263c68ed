# Adds afresh as a sidecar that reloads the program in another container, and goes back to the old
# files if the program refuses the new ones. It needs Kubernetes 1.29.
#
#   kubectl apply -f deploy/rbac/events.yaml
#   kubectl patch deployment NAME --patch-file deploy/patches/sidecar.yaml
#
# It is written for nginx with a TLS Secret at /etc/tls. Change the lines marked "yours".
spec:
  template:
    spec:
      shareProcessNamespace: true
      containers:
        - name: app # yours
          volumeMounts:
            # This takes the place of the Secret's mount.
            - name: afresh-stage
              mountPath: /etc/tls # yours
              readOnly: true
      initContainers:
        - name: afresh
          image: registry.example/afresh:0.1.0 # yours
          restartPolicy: Always
          args:
            - watch
            - --file=/source
            - --stage=/stage
            - --process-name=nginx # yours
            - --signal=HUP # yours
            - --verify=tls://127.0.0.1:8443 # yours
            - --kube-events
          env:
            - name: AFRESH_STATUS_ADDR
              value: ":9779"
          ports:
            - name: afresh
              containerPort: 9779
          # The program starts once the stage is filled.
          startupProbe:
            httpGet:
              path: /readyz
              port: 9779
            periodSeconds: 1
            failureThreshold: 60
          resources:
            requests:
              cpu: 1m
              memory: 16Mi
          securityContext:
            # The user must be the program's, to signal it. If that is root, remove runAsNonRoot.
            runAsUser: 101 # yours
            runAsGroup: 101 # yours
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tls # yours, the Secret's volume
              mountPath: /source
            - name: afresh-stage
              mountPath: /stage
      volumes:
        - name: afresh-stage
          emptyDir:
            medium: Memory
