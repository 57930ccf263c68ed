# Helm 4 takes only a plugin as a post-renderer. This one runs the afresh on your PATH.
#
#   helm plugin install deploy/helm/post-renderer
#   helm install NAME CHART --post-renderer afresh --post-renderer-args --image=IMAGE
apiVersion: v1
type: postrenderer/v1
name: afresh
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: afresh
      args: [inject]
