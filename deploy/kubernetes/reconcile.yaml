# Keeps the nodes in line with the gate. The secret gpu-qualify-reconcile has a reader's `token`, and `ca.pem`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: gpu-qualify-reconcile, namespace: gpu-qualify}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: gpu-qualify-reconcile}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpu-qualify-reconcile}
    spec:
      serviceAccountName: gpu-qualify-reconcile
      securityContext: {runAsNonRoot: true, runAsUser: 65534}
      containers:
        - name: reconcile
          image: gpu-qualify:local
          command: [qualify, gate, reconcile, --every, 10s, --only, nvidia.com/gpu.present=true]
          envFrom: [{configMapRef: {name: gpu-qualify}}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          volumeMounts: [{name: settings, mountPath: /etc/gpu-qualify, readOnly: true}]
      volumes: [{name: settings, secret: {secretName: gpu-qualify-reconcile}}]
