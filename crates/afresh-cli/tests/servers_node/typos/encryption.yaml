apiVersion: GROUP
kind: EncryptionConfiguration
resources:
- resources: [secrets, widgets.example.org]
  providers:
  - aescbc:
      keys:
      - {name: first, secret: SECRET}
  - secretbox:
      keys:
      - {name: second, secret: SECRET}
  - kms:
      apiVersion: v2
      name: vault
      endpoint: unix://ETC/kms.socket
      timeout: 1ms
  - identity: {}
