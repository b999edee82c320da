# docs/deployment.md has the steps, and docs/configuration.md the settings.

image:
  # No image is published. Build the Dockerfile, and push it to a registry of your own.
  repository: warmloop
  # By default, the chart's appVersion. It may end in @sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# A Secret that exists before the release does. Each key becomes a variable of the API and workers:
# WARMLOOP_ADMIN_KEY, WARMLOOP_SECRET_KEY, and any other, such as ANTHROPIC_API_KEY.
existingSecret: warmloop

# Where each store's URL is. By default, in existingSecret.
database:
  existingSecret: ""
  key: WARMLOOP_DATABASE_URL
redis:
  existingSecret: ""
  key: WARMLOOP_REDIS_URL

# Where users' browsers reach the API. By default, the ingress's host. OAuth links need it.
publicUrl: ""

# Variables that are not secret, for every pod. For example, WARMLOOP_LOG_LEVEL: DEBUG.
env: {}

api:
  # Ignored while autoscaling is on.
  replicas: 2
  # A process uses one core at most, so add replicas rather than CPU.
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    # Two image decoders of 480 MiB each can run beside the process.
    limits: {memory: 1536Mi}
  # How many pods a node drain may stop at once.
  maxUnavailable: 1
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 4
    # Of the CPU request.
    cpuPercent: 100

worker:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  maxUnavailable: 1
  # Active runs in a worker.
  slots: 1000
  # How long a stopping worker lets steps finish. Its pod gets an hour more, for `once` tools.
  shutdownGraceSeconds: 25
  # Needs warmloop_worker_slots_in_use in the custom metrics API.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    slotsPercent: 50

migration:
  # Run `warmloop migrate` before each install and upgrade.
  enabled: true
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # The name of the Secret with the host's certificate.
  tlsSecret: ""
  # For ingress-nginx. Another controller needs its own way to say the same.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 32m

# A PodMonitor and a PrometheusRule, for the Prometheus Operator.
# Needs WARMLOOP_METRICS_KEY in existingSecret.
monitoring:
  enabled: false
  # Those that your Prometheus selects.
  labels: {}

serviceAccount:
  # One that exists before the release does. Without it, the chart makes one.
  existingName: ""
  annotations: {}

# The rest applies to every pod.
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
# For a store's CA certificate, say.
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
