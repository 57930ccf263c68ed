apiVersion: GROUP
kind: AuthenticationConfiguration
jwt:
- issuer:
    url: https://127.0.0.1:1/realm
    audiences: [kubernetes]
  claimValidationRules:
  - claim: tenant
    requiredValue: main
  - expression: "claims.exp - claims.nbf <= 86400"
    message: long
  claimMappings:
    username: {claim: sub, prefix: oidc}
    groups:
      expression: "claims.roles.split(',')"
    uid: {claim: sub}
    extra:
    - key: example.org/tenant
      valueExpression: "claims.tenant"
  userValidationRules:
  - expression: "!user.username.startsWith('system:')"
    message: reserved
