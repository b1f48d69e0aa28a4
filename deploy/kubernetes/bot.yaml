# The bot for one repository, beside the hosts of retinue.yaml. They do its runs, so their git must
# be able to read the repository. Only this pod has the token:
#   kubectl create secret generic retinue-bot --from-env-file bot.env
# To end it, run `retinue cancel` and delete this. A pod that restarts starts a new bot.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: retinue-bot
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: retinue-bot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: retinue-bot}
    spec:
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bot
          image: registry.example.org/retinue:0.3.0
          args: [retinue, bot, "https://example.org/owner/name", --forge, gitea, --remote]
          envFrom:
            - configMapRef: {name: retinue}
            - secretRef: {name: retinue}
            - secretRef: {name: retinue-bot}
          ports:
            - {name: monitor, containerPort: 9464}
          startupProbe:  # it clones the repository first
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: clone, mountPath: /var/lib/retinue}
      volumes:
        - {name: clone, emptyDir: {}}
