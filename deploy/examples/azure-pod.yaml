# `afresh azure` as a sidecar. Only afresh needs the certificate. First give both containers one secret:
#
#   kubectl create secret generic afresh-azure --from-literal=header="$(openssl rand -hex 32)"
#
# Unset AZURE_CLIENT_SECRET and AZURE_CLIENT_CERTIFICATE_PATH for the program, or its SDK signs in by
# itself. If it has HTTP_PROXY, add 127.0.0.1 to its NO_PROXY, or the secret goes through the proxy.
apiVersion: v1
kind: Pod
metadata:
  name: manager
spec:
  initContainers:
    - name: afresh
      image: registry.example/afresh:0.1.0 # yours
      restartPolicy: Always # starts before the program, and stops after it
      args: [azure, --cert=/certs/tls.crt, --key=/certs/tls.key, --listen=127.0.0.1:8169]
      env:
        - {name: AZURE_TENANT_ID, value: TENANT}
        - {name: AZURE_CLIENT_ID, value: CLIENT}
        - {name: IDENTITY_HEADER, valueFrom: {secretKeyRef: {name: afresh-azure, key: header}}}
        - {name: AFRESH_STATUS_ADDR, value: ":9779"}
      startupProbe: {httpGet: {path: /readyz, port: 9779}, periodSeconds: 1, failureThreshold: 60}
      volumeMounts: [{name: certs, mountPath: /certs}]
  containers:
    - name: manager
      image: registry.example/manager # yours
      env:
        - {name: AZURE_TOKEN_CREDENTIALS, value: prod}
        - {name: IDENTITY_ENDPOINT, value: "http://127.0.0.1:8169/token"}
        - {name: IDENTITY_HEADER, valueFrom: {secretKeyRef: {name: afresh-azure, key: header}}}
  volumes:
    - {name: certs, secret: {secretName: azure-client}}
