# Qualifies one node: sed s/NODE/rack01-tray03/ job.yaml | kubectl create -f -
# It is bound to the node by name, which no cordon or taint stops. Set nvidia.com/gpu to the node's number of GPUs.
apiVersion: batch/v1
kind: Job
metadata: {generateName: qualify-, namespace: gpu-qualify}
spec:
  backoffLimit: 0  # running again until it is green releases nothing
  activeDeadlineSeconds: 21600
  ttlSecondsAfterFinished: 604800
  template:
    spec:
      nodeName: NODE
      serviceAccountName: gpu-qualify-host
      runtimeClassName: nvidia
      restartPolicy: Never
      tolerations: [{operator: Exists}]
      containers:
        - name: qualify
          image: gpu-qualify:local
          command:
            - /bin/sh
            - -c
            - |
              token=`qualify gate token "$QUALIFY_HOST"` || exit
              qualify run --plan "$PLAN" --host "$QUALIFY_HOST" --run-token "$token" --out "$QUALIFY_STATE/job"
              verdict=$?
              [ $verdict = 2 ] || qualify gate submit --spool "$QUALIFY_STATE/spool" "$QUALIFY_STATE/job" || exit
              exit $verdict
          envFrom: [{configMapRef: {name: gpu-qualify}}]
          env:
            - {name: PLAN, value: burn-in}
            - {name: QUALIFY_STATE, value: /var/lib/gpu-qualify}
            - name: QUALIFY_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true}  # a record without the kernel log and the RDMA ports is not whole
          resources:
            limits: {nvidia.com/gpu: 4}
          volumeMounts:
            - {name: settings, mountPath: /etc/gpu-qualify, readOnly: true}
            - {name: state, mountPath: /var/lib/gpu-qualify}
      volumes:
        - {name: settings, hostPath: {path: /etc/gpu-qualify, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/gpu-qualify, type: DirectoryOrCreate}}
