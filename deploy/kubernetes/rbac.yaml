# The namespace, who may do what, and the settings that the other manifests share.
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-qualify
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata: {name: gpu-qualify, namespace: gpu-qualify}
data:
  QUALIFY_GATE: https://gate.example:8443
  QUALIFY_GATE_TOKEN_FILE: /etc/gpu-qualify/token
  QUALIFY_GATE_CA: /etc/gpu-qualify/ca.pem
  QUALIFY_SCHEDULER: kubernetes
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpu-qualify-host, namespace: gpu-qualify}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpu-qualify-reconcile, namespace: gpu-qualify}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpu-qualify}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpu-qualify}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-qualify}
subjects:
  - {kind: ServiceAccount, name: gpu-qualify-host, namespace: gpu-qualify}
  - {kind: ServiceAccount, name: gpu-qualify-reconcile, namespace: gpu-qualify}
---
# RBAC cannot say "its own node". This does, by the node's name in the pod's token. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gpu-qualify-own-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: from-a-host
      expression: request.userInfo.username == 'system:serviceaccount:gpu-qualify:gpu-qualify-host'
  validations:
    - expression: object.metadata.name in request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: a host may change only its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gpu-qualify-own-node}
spec:
  policyName: gpu-qualify-own-node
  validationActions: [Deny]
