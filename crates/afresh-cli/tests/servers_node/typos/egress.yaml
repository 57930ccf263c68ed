apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection:
    proxyProtocol: GRPC
    transport:
      uds:
        udsName: ETC/proxy.socket
- name: controlplane
  connection:
    proxyProtocol: HTTPConnect
    transport:
      tcp:
        url: https://127.0.0.1:1
        tlsConfig:
          caBundle: ETC/ca.crt
          clientCert: ETC/server.crt
          clientKey: ETC/server.key
- name: etcd
  connection:
    proxyProtocol: Direct
