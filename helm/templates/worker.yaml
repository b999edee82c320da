{{ include "warmloop.deployment" (list . "worker") }}
      {{- /* An upper bound: the longest timeout of a `once` tool, and time to store its result. */}}
      terminationGracePeriodSeconds: {{ add .Values.worker.shutdownGraceSeconds 3670 }}
      containers:
        - name: worker
          args: [worker]
          {{- include "warmloop.serviceContainer" . | nindent 10 }}
            - name: WARMLOOP_WORKER_PORT
              value: "8001"
            - name: WARMLOOP_WORKER_SLOTS
              value: {{ int .Values.worker.slots | quote }}
            - name: WARMLOOP_SHUTDOWN_GRACE_SECONDS
              value: {{ int .Values.worker.shutdownGraceSeconds | quote }}
          ports:
            - {name: http, containerPort: 8001}
          resources: {{- toYaml .Values.worker.resources | nindent 12 }}
          {{- /* Unlike /readyz, /healthz stays 200 during an outage of a store. */}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
