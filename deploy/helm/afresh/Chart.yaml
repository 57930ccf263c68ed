apiVersion: v2
name: afresh
description: Gets changed Secrets and ConfigMaps into use, by a reload or a checked rollout
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars.
kubeVersion: ">=1.29.0-0"
