# Made by tools/config-fields.py. A key is in all releases of its parent, or in those
# that follow it. The key '*' stands for any.
releases: 1.29-1.34
apiserver.config.k8s.io/v1 AdmissionConfiguration: &s1
  kind: string
  apiVersion: string
  plugins:
    - name: string
      path: string
      configuration: any
apiserver.config.k8s.io/v1 AuthenticationConfiguration 1.34-1.34:
  kind: string
  apiVersion: string
  jwt:
    - issuer:
        url: string
        discoveryURL: string
        certificateAuthority: string
        audiences: [string]
        audienceMatchPolicy: string
        egressSelectorType: string
      claimValidationRules:
        - claim: string
          requiredValue: string
          expression: string
          message: string
      claimMappings:
        username: &s4
          claim: string
          prefix: string
          expression: string
        groups: *s4
        uid:
          claim: string
          expression: string
        extra:
          - key: string
            valueExpression: string
      userValidationRules:
        - expression: string
          message: string
  anonymous:
    enabled: bool
    conditions: [path: string]
apiserver.config.k8s.io/v1 AuthorizationConfiguration 1.32-1.34:
  kind: string
  apiVersion: string
  authorizers:
    - type: string
      name: string
      webhook:
        authorizedTTL: duration
        unauthorizedTTL: duration
        timeout: duration
        subjectAccessReviewVersion: string
        matchConditionSubjectAccessReviewVersion: string
        failurePolicy: string
        connectionInfo:
          type: string
          kubeConfigFile: string
        matchConditions: [expression: string]
        cacheAuthorizedRequests 1.34-1.34: bool
        cacheUnauthorizedRequests 1.34-1.34: bool
apiserver.config.k8s.io/v1 EncryptionConfiguration: &s22
  kind: string
  apiVersion: string
  resources:
    - resources: [string]
      providers:
        - aesgcm: &s17
            keys:
              - name: string
                secret: string
          aescbc: *s17
          secretbox: *s17
          identity: {}
          kms:
            apiVersion: string
            name: string
            cachesize: int32
            endpoint: string
            timeout: duration
apiserver.config.k8s.io/v1 ResourceQuotaConfiguration: &s25
  kind: string
  apiVersion: string
  limitedResources:
    - apiGroup: string
      resource: string
      matchContains: [string]
      matchScopes:
        - scopeName: string
          operator: string
          values: [string]
apiserver.config.k8s.io/v1 TracingConfiguration 1.34-1.34:
  kind: string
  apiVersion: string
  endpoint: string
  samplingRatePerMillion: int32
apiserver.config.k8s.io/v1 WebhookAdmissionConfiguration: &s27
  kind: string
  apiVersion: string
  kubeConfigFile: string
apiserver.config.k8s.io/v1alpha1 AuthenticationConfiguration:
  kind: string
  apiVersion: string
  jwt:
    - issuer:
        url: string
        certificateAuthority: string
        audiences: [string]
        discoveryURL 1.30-1.34: string
        audienceMatchPolicy 1.30-1.34: string
        egressSelectorType 1.34-1.34: string
      claimValidationRules:
        - claim: string
          requiredValue: string
          expression: string
          message: string
      claimMappings:
        username: &s30
          claim: string
          prefix: string
          expression: string
        groups: *s30
        uid:
          claim: string
          expression: string
        extra:
          - key: string
            valueExpression: string
      userValidationRules:
        - expression: string
          message: string
  anonymous 1.31-1.34: &s36
    enabled: bool
    conditions: [path: string]
apiserver.config.k8s.io/v1alpha1 AuthorizationConfiguration:
  kind: string
  apiVersion: string
  authorizers:
    - type: string
      name: string
      webhook:
        authorizedTTL: duration
        unauthorizedTTL: duration
        timeout: duration
        subjectAccessReviewVersion: string
        matchConditionSubjectAccessReviewVersion: string
        failurePolicy: string
        connectionInfo:
          type: string
          kubeConfigFile: string
        matchConditions: [expression: string]
        cacheAuthorizedRequests 1.34-1.34: bool
        cacheUnauthorizedRequests 1.34-1.34: bool
apiserver.config.k8s.io/v1alpha1 TracingConfiguration: &s42
  kind: string
  apiVersion: string
  endpoint: string
  samplingRatePerMillion: int32
apiserver.config.k8s.io/v1alpha1 WebhookAdmission: *s27
apiserver.config.k8s.io/v1beta1 AuthenticationConfiguration 1.30-1.34:
  kind: string
  apiVersion: string
  jwt:
    - issuer:
        url: string
        discoveryURL: string
        certificateAuthority: string
        audiences: [string]
        audienceMatchPolicy: string
        egressSelectorType 1.34-1.34: string
      claimValidationRules:
        - claim: string
          requiredValue: string
          expression: string
          message: string
      claimMappings:
        username: &s45
          claim: string
          prefix: string
          expression: string
        groups: *s45
        uid:
          claim: string
          expression: string
        extra:
          - key: string
            valueExpression: string
      userValidationRules:
        - expression: string
          message: string
  anonymous 1.31-1.34: *s36
apiserver.config.k8s.io/v1beta1 AuthorizationConfiguration 1.30-1.34:
  kind: string
  apiVersion: string
  authorizers:
    - type: string
      name: string
      webhook:
        authorizedTTL: duration
        unauthorizedTTL: duration
        timeout: duration
        subjectAccessReviewVersion: string
        matchConditionSubjectAccessReviewVersion: string
        failurePolicy: string
        connectionInfo:
          type: string
          kubeConfigFile: string
        matchConditions: [expression: string]
        cacheAuthorizedRequests 1.34-1.34: bool
        cacheUnauthorizedRequests 1.34-1.34: bool
apiserver.config.k8s.io/v1beta1 TracingConfiguration: *s42
apiserver.k8s.io/v1alpha1 AdmissionConfiguration: *s1
apiserver.k8s.io/v1alpha1 EgressSelectorConfiguration: &s62
  kind: string
  apiVersion: string
  egressSelections:
    - name: string
      connection:
        proxyProtocol: string
        transport:
          tcp:
            url: string
            tlsConfig:
              caBundle: string
              clientKey: string
              clientCert: string
          uds:
            udsName: string
apiserver.k8s.io/v1beta1 EgressSelectorConfiguration: *s62
audit.k8s.io/v1 Policy:
  kind: string
  apiVersion: string
  metadata: &s65
    name: string
    generateName: string
    namespace: string
    selfLink: string
    uid: string
    resourceVersion: string
    generation: int64
    creationTimestamp: time
    deletionTimestamp: time
    deletionGracePeriodSeconds: int64
    labels: {'*': string}
    annotations: {'*': string}
    ownerReferences:
      - apiVersion: string
        kind: string
        name: string
        uid: string
        controller: bool
        blockOwnerDeletion: bool
    finalizers: [string]
    managedFields:
      - manager: string
        operation: string
        apiVersion: string
        time: time
        fieldsType: string
        fieldsV1: any
        subresource: string
  rules:
    - level: string
      users: [string]
      userGroups: [string]
      verbs: [string]
      resources:
        - group: string
          resources: [string]
          resourceNames: [string]
      namespaces: [string]
      nonResourceURLs: [string]
      omitStages: [string]
      omitManagedFields: bool
  omitStages: [string]
  omitManagedFields: bool
eventratelimit.admission.k8s.io/v1alpha1 Configuration:
  kind: string
  apiVersion: string
  limits:
    - type: string
      qps: int32
      burst: int32
      cacheSize: int32
kubelet.config.k8s.io/v1beta1 KubeletConfiguration:
  kind: string
  apiVersion: string
  enableServer: bool
  staticPodPath: string
  syncFrequency: duration
  fileCheckFrequency: duration
  httpCheckFrequency: duration
  staticPodURL: string
  staticPodURLHeader: {'*': [string]}
  address: string
  port: int32
  readOnlyPort: int32
  tlsCertFile: string
  tlsPrivateKeyFile: string
  tlsCipherSuites: [string]
  tlsMinVersion: string
  rotateCertificates: bool
  serverTLSBootstrap: bool
  authentication:
    x509:
      clientCAFile: string
    webhook:
      enabled: bool
      cacheTTL: duration
    anonymous:
      enabled: bool
  authorization:
    mode: string
    webhook:
      cacheAuthorizedTTL: duration
      cacheUnauthorizedTTL: duration
  registryPullQPS: int32
  registryBurst: int32
  eventRecordQPS: int32
  eventBurst: int32
  enableDebuggingHandlers: bool
  enableContentionProfiling: bool
  healthzPort: int32
  healthzBindAddress: string
  oomScoreAdj: int32
  clusterDomain: string
  clusterDNS: [string]
  streamingConnectionIdleTimeout: duration
  nodeStatusUpdateFrequency: duration
  nodeStatusReportFrequency: duration
  nodeLeaseDurationSeconds: int32
  imageMinimumGCAge: duration
  imageMaximumGCAge: duration
  imageGCHighThresholdPercent: int32
  imageGCLowThresholdPercent: int32
  volumeStatsAggPeriod: duration
  kubeletCgroups: string
  systemCgroups: string
  cgroupRoot: string
  cgroupsPerQOS: bool
  cgroupDriver: string
  cpuManagerPolicy: string
  cpuManagerPolicyOptions: {'*': string}
  cpuManagerReconcilePeriod: duration
  memoryManagerPolicy: string
  topologyManagerPolicy: string
  topologyManagerScope: string
  topologyManagerPolicyOptions: {'*': string}
  qosReserved: {'*': string}
  runtimeRequestTimeout: duration
  hairpinMode: string
  maxPods: int32
  podCIDR: string
  podPidsLimit: int64
  resolvConf: string
  runOnce: bool
  cpuCFSQuota: bool
  cpuCFSQuotaPeriod: duration
  nodeStatusMaxImages: int32
  maxOpenFiles: int64
  contentType: string
  kubeAPIQPS: int32
  kubeAPIBurst: int32
  serializeImagePulls: bool
  maxParallelImagePulls: int32
  evictionHard: {'*': string}
  evictionSoft: {'*': string}
  evictionSoftGracePeriod: {'*': string}
  evictionPressureTransitionPeriod: duration
  evictionMaxPodGracePeriod: int32
  evictionMinimumReclaim: {'*': string}
  podsPerCore: int32
  enableControllerAttachDetach: bool
  protectKernelDefaults: bool
  makeIPTablesUtilChains: bool
  iptablesMasqueradeBit: int32
  iptablesDropBit: int32
  featureGates: {'*': bool}
  failSwapOn: bool
  memorySwap:
    swapBehavior: string
  containerLogMaxSize: string
  containerLogMaxFiles: int32
  configMapAndSecretChangeDetectionStrategy: string
  systemReserved: {'*': string}
  kubeReserved: {'*': string}
  reservedSystemCPUs: string
  showHiddenMetricsForVersion: string
  systemReservedCgroup: string
  kubeReservedCgroup: string
  enforceNodeAllocatable: [string]
  allowedUnsafeSysctls: [string]
  volumePluginDir: string
  providerID: string
  kernelMemcgNotification: bool
  logging:
    format: string
    flushFrequency: any
    verbosity: int64
    vmodule:
      - filePattern: string
        verbosity: int64
    options:
      json:
        splitStream: bool
        infoBufferSize: any
      text 1.30-1.34:
        splitStream: bool
        infoBufferSize: any
  enableSystemLogHandler: bool
  enableSystemLogQuery: bool
  shutdownGracePeriod: duration
  shutdownGracePeriodCriticalPods: duration
  shutdownGracePeriodByPodPriority:
    - priority: int32
      shutdownGracePeriodSeconds: int64
  reservedMemory:
    - numaNode: int32
      limits: {'*': any}
  enableProfilingHandler: bool
  enableDebugFlagsHandler: bool
  seccompDefault: bool
  memoryThrottlingFactor: number
  registerWithTaints:
    - key: string
      value: string
      effect: string
      timeAdded: time
  registerNode: bool
  tracing:
    endpoint: string
    samplingRatePerMillion: int32
  localStorageCapacityIsolation: bool
  containerRuntimeEndpoint: string
  imageServiceEndpoint: string
  podLogsDir 1.30-1.34: string
  containerLogMaxWorkers 1.30-1.34: int32
  containerLogMonitorInterval 1.30-1.34: duration
  failCgroupV1 1.31-1.34: bool
  singleProcessOOMKill 1.32-1.34: bool
  crashLoopBackOff 1.32-1.34:
    maxContainerRestartPeriod: duration
  imagePullCredentialsVerificationPolicy 1.33-1.34: string
  preloadedImagesVerificationAllowlist 1.33-1.34: [string]
  mergeDefaultEvictionSettings 1.33-1.34: bool
  userNamespaces 1.33-1.34:
    idsPerPod: int64
kubescheduler.config.k8s.io/v1 DefaultPreemptionArgs:
  kind: string
  apiVersion: string
  minCandidateNodesPercentage: int32
  minCandidateNodesAbsolute: int32
kubescheduler.config.k8s.io/v1 DynamicResourcesArgs 1.34-1.34:
  kind: string
  apiVersion: string
  filterTimeout: duration
kubescheduler.config.k8s.io/v1 InterPodAffinityArgs:
  kind: string
  apiVersion: string
  hardPodAffinityWeight: int32
  ignorePreferredTermsOfExistingPods: bool
kubescheduler.config.k8s.io/v1 KubeSchedulerConfiguration:
  kind: string
  apiVersion: string
  parallelism: int32
  leaderElection:
    leaderElect: bool
    leaseDuration: duration
    renewDeadline: duration
    retryPeriod: duration
    resourceLock: string
    resourceName: string
    resourceNamespace: string
  clientConnection:
    kubeconfig: string
    acceptContentTypes: string
    contentType: string
    qps: number
    burst: int32
  enableProfiling: bool
  enableContentionProfiling: bool
  percentageOfNodesToScore: int32
  podInitialBackoffSeconds: int64
  podMaxBackoffSeconds: int64
  profiles:
    - schedulerName: string
      percentageOfNodesToScore: int32
      plugins:
        preEnqueue: &s96
          enabled: &s95
            - name: string
              weight: int32
          disabled: *s95
        queueSort: *s96
        preFilter: *s96
        filter: *s96
        postFilter: *s96
        preScore: *s96
        score: *s96
        reserve: *s96
        permit: *s96
        preBind: *s96
        bind: *s96
        postBind: *s96
        multiPoint: *s96
      pluginConfig:
        - name: string
          args: any
  extenders:
    - urlPrefix: string
      filterVerb: string
      preemptVerb: string
      prioritizeVerb: string
      weight: int64
      bindVerb: string
      enableHTTPS: bool
      tlsConfig:
        insecure: bool
        serverName: string
        certFile: string
        keyFile: string
        caFile: string
        certData: base64
        keyData: base64
        caData: base64
      httpTimeout: duration
      nodeCacheCapable: bool
      managedResources:
        - name: string
          ignoredByScheduler: bool
      ignorable: bool
  delayCacheUntilActive: bool
kubescheduler.config.k8s.io/v1 NodeAffinityArgs:
  kind: string
  apiVersion: string
  addedAffinity: &s109
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: &s104
            - key: string
              operator: string
              values: [string]
          matchFields: *s104
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: int32
        preference:
          matchExpressions: *s104
          matchFields: *s104
kubescheduler.config.k8s.io/v1 NodeResourcesBalancedAllocationArgs:
  kind: string
  apiVersion: string
  resources: &s111
    - name: string
      weight: int64
kubescheduler.config.k8s.io/v1 NodeResourcesFitArgs:
  kind: string
  apiVersion: string
  ignoredResources: [string]
  ignoredResourceGroups: [string]
  scoringStrategy:
    type: string
    resources: *s111
    requestedToCapacityRatio:
      shape: &s113
        - utilization: int32
          score: int32
kubescheduler.config.k8s.io/v1 PodTopologySpreadArgs:
  kind: string
  apiVersion: string
  defaultConstraints: &s118
    - maxSkew: int32
      topologyKey: string
      whenUnsatisfiable: string
      labelSelector: &s117
        matchLabels: {'*': string}
        matchExpressions: *s104
      minDomains: int32
      nodeAffinityPolicy: string
      nodeTaintsPolicy: string
      matchLabelKeys: [string]
  defaultingType: string
kubescheduler.config.k8s.io/v1 VolumeBindingArgs:
  kind: string
  apiVersion: string
  bindTimeoutSeconds: int64
  shape: *s113
pod-security.admission.config.k8s.io/v1 PodSecurityConfiguration: &s123
  kind: string
  apiVersion: string
  defaults:
    enforce: string
    enforce-version: string
    audit: string
    audit-version: string
    warn: string
    warn-version: string
  exemptions:
    usernames: [string]
    namespaces: [string]
    runtimeClasses: [string]
pod-security.admission.config.k8s.io/v1alpha1 PodSecurityConfiguration: *s123
pod-security.admission.config.k8s.io/v1beta1 PodSecurityConfiguration: *s123
podtolerationrestriction.admission.k8s.io/v1alpha1 Configuration:
  kind: string
  apiVersion: string
  default: &s124
    - key: string
      operator: string
      value: string
      effect: string
      tolerationSeconds: int64
  whitelist: *s124
resourcequota.admission.k8s.io/v1alpha1 Configuration: *s25
resourcequota.admission.k8s.io/v1beta1 Configuration: *s25
v1 Config:
  kind: string
  apiVersion: string
  preferences:
    colors: bool
    extensions: &s126
      - name: string
        extension: any
  clusters:
    - name: string
      cluster:
        server: string
        tls-server-name: string
        insecure-skip-tls-verify: bool
        certificate-authority: string
        certificate-authority-data: base64
        proxy-url: string
        disable-compression: bool
        extensions: *s126
  users:
    - name: string
      user:
        client-certificate: string
        client-certificate-data: base64
        client-key: string
        client-key-data: base64
        token: string
        tokenFile: string
        as: string
        as-uid: string
        as-groups: [string]
        as-user-extra: {'*': [string]}
        username: string
        password: string
        auth-provider:
          name: string
          config: {'*': string}
        exec:
          command: string
          args: [string]
          env: &s131
            - name: string
              value: string
          apiVersion: string
          installHint: string
          provideClusterInfo: bool
          interactiveMode: string
        extensions: *s126
  contexts:
    - name: string
      context:
        cluster: string
        user: string
        namespace: string
        extensions: *s126
  current-context: string
  extensions: *s126
v1 EncryptionConfig: *s22
v1 Pod:
  kind: string
  apiVersion: string
  metadata: *s65
  spec:
    volumes:
      - name: string
        hostPath:
          path: string
          type: string
        emptyDir:
          medium: string
          sizeLimit: any
        gcePersistentDisk:
          pdName: string
          fsType: string
          partition: int32
          readOnly: bool
        awsElasticBlockStore:
          volumeID: string
          fsType: string
          partition: int32
          readOnly: bool
        gitRepo:
          repository: string
          revision: string
          directory: string
        secret:
          secretName: string
          items: &s143
            - key: string
              path: string
              mode: int32
          defaultMode: int32
          optional: bool
        nfs:
          server: string
          path: string
          readOnly: bool
        iscsi:
          targetPortal: string
          iqn: string
          lun: int32
          iscsiInterface: string
          fsType: string
          readOnly: bool
          portals: [string]
          chapAuthDiscovery: bool
          chapAuthSession: bool
          secretRef: &s146
            name: string
          initiatorName: string
        glusterfs:
          endpoints: string
          path: string
          readOnly: bool
        persistentVolumeClaim:
          claimName: string
          readOnly: bool
        rbd:
          monitors: [string]
          image: string
          fsType: string
          pool: string
          user: string
          keyring: string
          secretRef: *s146
          readOnly: bool
        flexVolume:
          driver: string
          fsType: string
          secretRef: *s146
          readOnly: bool
          options: {'*': string}
        cinder:
          volumeID: string
          fsType: string
          readOnly: bool
          secretRef: *s146
        cephfs:
          monitors: [string]
          path: string
          user: string
          secretFile: string
          secretRef: *s146
          readOnly: bool
        flocker:
          datasetName: string
          datasetUUID: string
        downwardAPI:
          items: &s157
            - path: string
              fieldRef: &s155
                apiVersion: string
                fieldPath: string
              resourceFieldRef: &s156
                containerName: string
                resource: string
                divisor: any
              mode: int32
          defaultMode: int32
        fc:
          targetWWNs: [string]
          lun: int32
          fsType: string
          readOnly: bool
          wwids: [string]
        azureFile:
          secretName: string
          shareName: string
          readOnly: bool
        configMap:
          name: string
          items: *s143
          defaultMode: int32
          optional: bool
        vsphereVolume:
          volumePath: string
          fsType: string
          storagePolicyName: string
          storagePolicyID: string
        quobyte:
          registry: string
          volume: string
          readOnly: bool
          user: string
          group: string
          tenant: string
        azureDisk:
          diskName: string
          diskURI: string
          cachingMode: string
          fsType: string
          readOnly: bool
          kind: string
        photonPersistentDisk:
          pdID: string
          fsType: string
        projected:
          sources:
            - secret: &s166
                name: string
                items: *s143
                optional: bool
              downwardAPI:
                items: *s157
              configMap: *s166
              serviceAccountToken:
                audience: string
                expirationSeconds: int64
                path: string
              clusterTrustBundle:
                name: string
                signerName: string
                labelSelector: *s117
                optional: bool
                path: string
              podCertificate 1.34-1.34:
                signerName: string
                keyType: string
                maxExpirationSeconds: int32
                credentialBundlePath: string
                keyPath: string
                certificateChainPath: string
          defaultMode: int32
        portworxVolume:
          volumeID: string
          fsType: string
          readOnly: bool
        scaleIO:
          gateway: string
          system: string
          secretRef: *s146
          sslEnabled: bool
          protectionDomain: string
          storagePool: string
          storageMode: string
          volumeName: string
          fsType: string
          readOnly: bool
        storageos:
          volumeName: string
          volumeNamespace: string
          fsType: string
          readOnly: bool
          secretRef: *s146
        csi:
          driver: string
          readOnly: bool
          fsType: string
          volumeAttributes: {'*': string}
          nodePublishSecretRef: *s146
        ephemeral:
          volumeClaimTemplate:
            metadata: *s65
            spec:
              accessModes: [string]
              selector: *s117
              resources:
                limits: {'*': any}
                requests: {'*': any}
              volumeName: string
              storageClassName: string
              volumeMode: string
              dataSource:
                apiGroup: string
                kind: string
                name: string
              dataSourceRef:
                apiGroup: string
                kind: string
                name: string
                namespace: string
              volumeAttributesClassName: string
        image 1.31-1.34:
          reference: string
          pullPolicy: string
    initContainers: &s213
      - name: string
        image: string
        command: [string]
        args: [string]
        workingDir: string
        ports: &s185
          - name: string
            hostPort: int32
            containerPort: int32
            protocol: string
            hostIP: string
        envFrom: &s187
          - prefix: string
            configMapRef: &s186
              name: string
              optional: bool
            secretRef: *s186
        env: &s191
          - name: string
            value: string
            valueFrom:
              fieldRef: *s155
              resourceFieldRef: *s156
              configMapKeyRef: &s188
                name: string
                key: string
                optional: bool
              secretKeyRef: *s188
              fileKeyRef 1.34-1.34:
                volumeName: string
                path: string
                key: string
                optional: bool
        resources: &s193
          limits: {'*': any}
          requests: {'*': any}
          claims:
            - name: string
              request 1.31-1.34: string
        resizePolicy: &s194
          - resourceName: string
            restartPolicy: string
        restartPolicy: string
        volumeMounts: &s195
          - name: string
            readOnly: bool
            mountPath: string
            subPath: string
            mountPropagation: string
            subPathExpr: string
            recursiveReadOnly 1.30-1.34: string
        volumeDevices: &s196
          - name: string
            devicePath: string
        livenessProbe: &s201
          exec: &s197
            command: [string]
          httpGet: &s198
            path: string
            port: any
            host: string
            scheme: string
            httpHeaders: *s131
          tcpSocket: &s199
            port: any
            host: string
          grpc:
            port: int32
            service: string
          initialDelaySeconds: int32
          timeoutSeconds: int32
          periodSeconds: int32
          successThreshold: int32
          failureThreshold: int32
          terminationGracePeriodSeconds: int64
        readinessProbe: *s201
        startupProbe: *s201
        lifecycle: &s204
          postStart: &s203
            exec: *s197
            httpGet: *s198
            tcpSocket: *s199
            sleep:
              seconds: int64
          preStop: *s203
          stopSignal 1.33-1.34: string
        terminationMessagePath: string
        terminationMessagePolicy: string
        imagePullPolicy: string
        securityContext: &s210
          capabilities:
            add: [string]
            drop: [string]
          privileged: bool
          seLinuxOptions: &s206
            user: string
            role: string
            type: string
            level: string
          windowsOptions: &s207
            gmsaCredentialSpecName: string
            gmsaCredentialSpec: string
            runAsUserName: string
            hostProcess: bool
          runAsUser: int64
          runAsGroup: int64
          runAsNonRoot: bool
          readOnlyRootFilesystem: bool
          allowPrivilegeEscalation: bool
          procMount: string
          seccompProfile: &s208
            type: string
            localhostProfile: string
          appArmorProfile 1.30-1.34: &s209
            type: string
            localhostProfile: string
        stdin: bool
        stdinOnce: bool
        tty: bool
        restartPolicyRules 1.34-1.34: &s212
          - action: string
            exitCodes:
              operator: string
              values: [int32]
    containers: *s213
    ephemeralContainers:
      - name: string
        image: string
        command: [string]
        args: [string]
        workingDir: string
        ports: *s185
        envFrom: *s187
        env: *s191
        resources: *s193
        resizePolicy: *s194
        restartPolicy: string
        volumeMounts: *s195
        volumeDevices: *s196
        livenessProbe: *s201
        readinessProbe: *s201
        startupProbe: *s201
        lifecycle: *s204
        terminationMessagePath: string
        terminationMessagePolicy: string
        imagePullPolicy: string
        securityContext: *s210
        stdin: bool
        stdinOnce: bool
        tty: bool
        targetContainerName: string
        restartPolicyRules 1.34-1.34: *s212
    restartPolicy: string
    terminationGracePeriodSeconds: int64
    activeDeadlineSeconds: int64
    dnsPolicy: string
    nodeSelector: {'*': string}
    serviceAccountName: string
    serviceAccount: string
    automountServiceAccountToken: bool
    nodeName: string
    hostNetwork: bool
    hostPID: bool
    hostIPC: bool
    shareProcessNamespace: bool
    securityContext:
      seLinuxOptions: *s206
      windowsOptions: *s207
      runAsUser: int64
      runAsGroup: int64
      runAsNonRoot: bool
      supplementalGroups: [int64]
      fsGroup: int64
      sysctls: *s131
      fsGroupChangePolicy: string
      seccompProfile: *s208
      appArmorProfile 1.30-1.34: *s209
      supplementalGroupsPolicy 1.31-1.34: string
      seLinuxChangePolicy 1.32-1.34: string
    imagePullSecrets: [name: string]
    hostname: string
    subdomain: string
    affinity:
      nodeAffinity: *s109
      podAffinity: &s219
        requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector: *s117
            namespaces: [string]
            topologyKey: string
            namespaceSelector: *s117
            matchLabelKeys: [string]
            mismatchLabelKeys: [string]
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: int32
            podAffinityTerm:
              labelSelector: *s117
              namespaces: [string]
              topologyKey: string
              namespaceSelector: *s117
              matchLabelKeys: [string]
              mismatchLabelKeys: [string]
      podAntiAffinity: *s219
    schedulerName: string
    tolerations: *s124
    hostAliases:
      - ip: string
        hostnames: [string]
    priorityClassName: string
    priority: int32
    dnsConfig:
      nameservers: [string]
      searches: [string]
      options: *s131
    readinessGates: [conditionType: string]
    runtimeClassName: string
    enableServiceLinks: bool
    preemptionPolicy: string
    overhead: {'*': any}
    topologySpreadConstraints: *s118
    setHostnameAsFQDN: bool
    os: *s146
    hostUsers: bool
    schedulingGates: [name: string]
    resourceClaims:
      - name: string
        source 1.29-1.30:
          resourceClaimName: string
          resourceClaimTemplateName: string
        resourceClaimName 1.31-1.34: string
        resourceClaimTemplateName 1.31-1.34: string
    resources 1.32-1.34:
      limits: {'*': any}
      requests: {'*': any}
      claims:
        - name: string
          request: string
    hostnameOverride 1.34-1.34: string
  status:
    phase: string
    conditions:
      - type: string
        status: string
        lastProbeTime: time
        lastTransitionTime: time
        reason: string
        message: string
        observedGeneration 1.33-1.34: int64
    message: string
    reason: string
    nominatedNodeName: string
    hostIP: string
    hostIPs: [ip: string]
    podIP: string
    podIPs: [ip: string]
    startTime: time
    initContainerStatuses: &s238
      - name: string
        state: &s232
          waiting:
            reason: string
            message: string
          running:
            startedAt: time
          terminated:
            exitCode: int32
            signal: int32
            reason: string
            message: string
            startedAt: time
            finishedAt: time
            containerID: string
        lastState: *s232
        ready: bool
        restartCount: int32
        image: string
        imageID: string
        containerID: string
        started: bool
        allocatedResources: {'*': any}
        resources: *s193
        volumeMounts 1.30-1.34:
          - name: string
            mountPath: string
            readOnly: bool
            recursiveReadOnly: string
        user 1.31-1.34:
          linux:
            uid: int64
            gid: int64
            supplementalGroups: [int64]
        allocatedResourcesStatus 1.31-1.34:
          - name: string
            resources:
              - resourceID: string
                health: string
        stopSignal 1.33-1.34: string
    containerStatuses: *s238
    qosClass: string
    ephemeralContainerStatuses: *s238
    resize: string
    resourceClaimStatuses:
      - name: string
        resourceClaimName: string
    observedGeneration 1.33-1.34: int64
    extendedResourceClaimStatus 1.34-1.34:
      requestMappings:
        - containerName: string
          resourceName: string
          requestName: string
      resourceClaimName: string
