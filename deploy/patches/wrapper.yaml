# Runs a container's program under afresh, with no change to its image. On new files the replicas
# restart one at a time, and the first that fails goes back to the old files.
#
#   kubectl apply -f deploy/rbac/events.yaml -f deploy/rbac/lease.yaml
#   kubectl patch deployment NAME --patch-file deploy/patches/wrapper.yaml
#
# It is written for nginx with a TLS Secret at /etc/tls. Change the lines marked "yours".
spec:
  template:
    spec:
      initContainers:
        - name: install-afresh
          image: registry.example/afresh:0.1.0 # yours
          args: [install, /afresh]
          resources:
            requests:
              cpu: 1m
              memory: 16Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: afresh
              mountPath: /afresh
      containers:
        - name: app # yours
          # This replaces the image's entry point and its default arguments. Any `args` of the
          # container follow it.
          command:
            - /afresh/afresh
            - run
            - --file=/afresh-source
            - --stage=/etc/tls # yours, where the program reads the Secret
            - --restart
            - --ready=tcp://127.0.0.1:8443 # yours
            - --verify=tls://127.0.0.1:8443 # yours
            - --lease=app # yours, as in rbac/lease.yaml
            - --kube-events
            - --
            - nginx # yours, from here on
            - -g
            - daemon off;
          env:
            - name: AFRESH_STATUS_ADDR
              value: ":9779"
          ports:
            - name: afresh
              containerPort: 9779
          volumeMounts:
            - name: afresh
              mountPath: /afresh
              readOnly: true
            - name: tls # yours, the Secret's volume
              mountPath: /afresh-source
            # This takes the place of the Secret's mount.
            - name: afresh-stage
              mountPath: /etc/tls # yours
              readOnly: false
      volumes:
        - name: afresh
          emptyDir: {}
        - name: afresh-stage
          emptyDir:
            medium: Memory
