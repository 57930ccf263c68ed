# Adds by hand what `afresh/reload: nginx` adds: a sidecar that checks new files, reloads the program
# in another container, and goes back if it refuses them. It needs Kubernetes 1.29.
#
#   kubectl apply -f deploy/rbac/events.yaml
#   kubectl patch deployment NAME --patch-file deploy/patches/sidecar.yaml
#
# It is written for nginx with the volumes `tls` at /etc/tls and `nginx` at /etc/nginx. Change the
# lines marked "yours", or let `afresh inject` write all this.
spec:
  template:
    metadata:
      labels:
        afresh/injected: "true" # for the controller, if there is one
    spec:
      shareProcessNamespace: true
      containers:
        - name: app # yours
          volumeMounts:
            # These two take the places of the volumes' mounts.
            - {name: afresh-tls, mountPath: /etc/tls, readOnly: true} # yours
            - {name: afresh-nginx, mountPath: /etc/nginx, readOnly: true} # yours
            - {name: tls, mountPath: /afresh/source/tls, readOnly: true} # yours
            - {name: nginx, mountPath: /afresh/source/nginx, readOnly: true} # yours
            - {name: afresh-stage, mountPath: /afresh/stage, readOnly: true}
      initContainers:
        - name: install-afresh
          image: registry.example/afresh:0.1.0 # yours
          args: [install, /afresh]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: afresh, mountPath: /afresh}
        - name: afresh
          image: registry.example/nginx:1 # yours: the program's, so that `nginx -t` is there
          restartPolicy: Always
          command:
            - /afresh/afresh
            - watch
            - --file=/afresh/source
            - --stage=/afresh/stage
            - --stage-link=tls=/etc/tls # yours
            - --stage-link=nginx=/etc/nginx # yours
            - --container=app # yours
            - --preset=nginx # yours, or --signal=HUP
            - --kube-events
          env:
            - {name: AFRESH_STATUS_ADDR, value: ":9779"}
            - {name: AFRESH_STATE_DIR, value: /afresh/state}
          ports:
            - {name: afresh, containerPort: 9779}
          # The program starts once the stage is filled.
          startupProbe:
            exec: {command: [/afresh/afresh, status, --started]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 120
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext: # yours: the program's, to signal it
            runAsUser: 101
            runAsGroup: 101
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: afresh-tls, mountPath: /etc/tls} # yours
            - {name: afresh-nginx, mountPath: /etc/nginx} # yours
            - {name: tls, mountPath: /afresh/source/tls, readOnly: true} # yours
            - {name: nginx, mountPath: /afresh/source/nginx, readOnly: true} # yours
            - {name: afresh-stage, mountPath: /afresh/stage}
            - {name: afresh, mountPath: /afresh}
      volumes:
        - {name: afresh, emptyDir: {medium: Memory}}
        - {name: afresh-stage, emptyDir: {medium: Memory}}
        - {name: afresh-tls, emptyDir: {medium: Memory}}
        - {name: afresh-nginx, emptyDir: {medium: Memory}}
