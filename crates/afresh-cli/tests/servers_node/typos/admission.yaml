apiVersion: GROUP
kind: AdmissionConfiguration
plugins:
- name: PodSecurity
  configuration:
    apiVersion: pod-security.admission.config.k8s.io/v1
    kind: PodSecurityConfiguration
    defaults:
      enforce: baseline
      enforce-version: latest
      warn: restricted
      warn-version: v1.29
    exemptions:
      usernames: [deployer]
      namespaces: [kube-system]
      runtimeClasses: [sandboxed]
- name: EventRateLimit
  configuration:
    apiVersion: eventratelimit.admission.k8s.io/v1alpha1
    kind: Configuration
    limits:
    - type: Namespace
      qps: 50
      burst: 100
      cacheSize: 2000
- name: ResourceQuota
  configuration:
    apiVersion: GROUP
    kind: ResourceQuotaConfiguration
    limitedResources:
    - resource: pods
      matchScopes:
      - {scopeName: PriorityClass, operator: In, values: [critical]}
- name: ValidatingAdmissionWebhook
  configuration:
    apiVersion: GROUP
    kind: WebhookAdmissionConfiguration
    kubeConfigFile: ETC/hook.conf
- name: PodTolerationRestriction
  configuration:
    apiVersion: podtolerationrestriction.admission.k8s.io/v1alpha1
    kind: Configuration
    default:
    - {key: dedicated, operator: Equal, value: batch, effect: NoSchedule}
- name: PodNodeSelector
  configuration:
    podNodeSelectorPluginConfig:
      clusterDefaultNodeSelector: "pool=general"
- name: ImagePolicyWebhook
  configuration:
    imagePolicy:
      kubeConfigFile: ETC/hook.conf
      allowTTL: 50
      retryBackoff: 500
      defaultAllow: true
