apiVersion: v1
kind: Config
current-context: hook
contexts:
- name: hook
  context: {cluster: remote, user: caller}
clusters:
- name: remote
  cluster:
    server: "https://127.0.0.1:1"
    certificate-authority-data: CA_DATA
    disable-compression: true
users:
- name: caller
  user:
    client-certificate-data: CERT_DATA
    client-key-data: KEY_DATA
