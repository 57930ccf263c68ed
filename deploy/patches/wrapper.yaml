# Adds by hand what `afresh/reload: restart` adds with `afresh/inject: wrapper`. On new files the
# replicas are drained and restarted one at a time, and the first that fails goes back to the old
# files. It needs Kubernetes 1.29.
#
#   kubectl apply -f deploy/rbac/events.yaml -f deploy/rbac/lease.yaml
#   kubectl patch deployment NAME --patch-file deploy/patches/wrapper.yaml
#
# It is written for nginx with the volumes `tls` at /etc/tls and `nginx` at /etc/nginx. Change the
# lines marked "yours", or let `afresh inject` write all this.
spec:
  template:
    metadata:
      labels:
        afresh/injected: "true" # for the controller, if there is one
    spec:
      initContainers:
        # It stays, to carry the probe that makes the pod unready for a restart.
        - name: install-afresh
          image: registry.example/afresh:0.1.0 # yours
          args: [install, /afresh, --stay]
          restartPolicy: Always
          startupProbe:
            exec: {command: [/afresh/afresh, --version]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /serving, port: 9779}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 1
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
      containers:
        - name: app # yours
          # This replaces the image's entry point and its default arguments. Any `args` of the
          # container follow it.
          command:
            - /afresh/afresh
            - run
            - --file=/afresh/source
            - --stage=/afresh/stage
            - --stage-link=tls=/etc/tls # yours
            - --stage-link=nginx=/etc/nginx # yours
            - --restart
            - --ready=tcp://127.0.0.1:8443 # yours
            - --verify=tls://127.0.0.1:8443 # yours
            - --lease=app # yours, as in rbac/lease.yaml
            - --drain=5s
            - --kube-events
            - --
            - nginx # yours, from here on
            - -g
            - daemon off;
          env:
            - {name: AFRESH_STATUS_ADDR, value: ":9779"}
            - {name: AFRESH_STATE_DIR, value: /afresh/state}
          ports:
            - {name: afresh, containerPort: 9779}
          volumeMounts:
            # These two take the places of the volumes' mounts.
            - {name: afresh-tls, mountPath: /etc/tls, readOnly: false} # yours
            - {name: afresh-nginx, mountPath: /etc/nginx, readOnly: false} # yours
            - {name: tls, mountPath: /afresh/source/tls, readOnly: true} # yours
            - {name: nginx, mountPath: /afresh/source/nginx, readOnly: true} # yours
            - {name: afresh-stage, mountPath: /afresh/stage}
            - {name: afresh, mountPath: /afresh}
      volumes:
        - {name: afresh, emptyDir: {medium: Memory}}
        - {name: afresh-stage, emptyDir: {medium: Memory}}
        - {name: afresh-tls, emptyDir: {medium: Memory}}
        - {name: afresh-nginx, emptyDir: {medium: Memory}}
