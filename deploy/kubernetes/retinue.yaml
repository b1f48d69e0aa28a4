# Two hosts on a Temporal and a bucket that you provide. Replace the image and the example values.
#
# `local` sandboxes need the four lines marked "for bubblewrap". With them, the namespace must be
# labelled pod-security.kubernetes.io/enforce=privileged, or no pod is made. `hostUsers: false` also
# needs Linux 6.3 and a volume that supports id-mapped mounts. With a cloud backend, remove all four.
apiVersion: v1
kind: ConfigMap
metadata:
  name: retinue
data:
  TEMPORAL_ADDRESS: temporal.example.org:7233
  TEMPORAL_NAMESPACE: default
  RETINUE_BLOBS: s3://example-bucket/retinue
  AWS_REGION: us-east-1
  RETINUE_MAX_SANDBOXES: "8"
  # Cloud sandboxes reach the Service `retinue-bridge` at this URL, through an ingress of yours.
  RETINUE_BRIDGE_URL: https://bridge.example.org
  RETINUE_BRIDGE_LISTEN: 0.0.0.0:8770
---
# A StatefulSet, since RETINUE_HOME names the machine and may hold what it must clear up.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: retinue
spec:
  serviceName: retinue
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: retinue}
  template:
    metadata:
      labels: {app.kubernetes.io/name: retinue}
    spec:
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostUsers: false  # for bubblewrap: `procMount: Unmasked` requires it
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: host
          image: registry.example.org/retinue:0.3.0
          envFrom:
            - configMapRef: {name: retinue}
            - secretRef: {name: retinue}
          ports:
            - {name: bridge, containerPort: 8770}
            - {name: monitor, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 4
          resources:
            requests: {cpu: "2", memory: 8Gi}  # `local` sandboxes count as part of the pod
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked  # for bubblewrap
            seccompProfile: {type: Unconfined}  # for bubblewrap
            appArmorProfile: {type: Unconfined}  # for bubblewrap
          volumeMounts:
            - {name: state, mountPath: /var/lib/retinue}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
# It lists each host, for Prometheus to scrape. Do not expose it.
apiVersion: v1
kind: Service
metadata:
  name: retinue
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: retinue}
  ports:
    - {name: monitor, port: 9464, targetPort: monitor}
---
# Any host can answer any agent.
apiVersion: v1
kind: Service
metadata:
  name: retinue-bridge
spec:
  selector: {app.kubernetes.io/name: retinue}
  ports:
    - {name: bridge, port: 80, targetPort: bridge}
