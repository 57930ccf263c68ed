apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
parallelism: 8
clientConnection:
  kubeconfig: ETC/hook.conf
  qps: 50
leaderElection:
  leaderElect: true
  leaseDuration: 15s
  resourceLock: leases
profiles:
- schedulerName: default-scheduler
  plugins:
    score:
      enabled:
      - {name: ImageLocality, weight: 2}
      disabled:
      - name: TaintToleration
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
        resources:
        - {name: cpu, weight: 1}
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints:
      - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}
  - name: NodeAffinity
    args:
      addedAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - {key: pool, operator: In, values: [general]}
extenders:
- urlPrefix: "http://127.0.0.1:1"
  filterVerb: filter
  httpTimeout: 5s
