apiVersion: apps/v1
kind: Deployment
metadata:
  name: callgate
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: callgate
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: callgate
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8787"
    spec:
      serviceAccountName: callgate
      enableServiceLinks: false # They would set CALLGATE_PORT, which is also one of callgate's own options.
      terminationGracePeriodSeconds: 140 # The preStop pause, shutdown_seconds, and time to write the log.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: callgate
      containers:
        - name: callgate
          image: callgate
          args: [serve]
          env:
            - name: CALLGATE_CONFIG
              value: /etc/callgate/config/config.yaml
            - name: CALLGATE_STORE
              valueFrom:
                secretKeyRef:
                  name: callgate
                  key: store
          ports:
            - name: http
              containerPort: 8787
            - name: console
              containerPort: 8788
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop: # Requests keep coming until every node has dropped this pod from the Service.
              exec:
                command: [sleep, "10"]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi} # None for CPU: throttling would stall every open stream.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts: # Whole volumes, as a subPath would never be updated.
            - {name: config, mountPath: /etc/callgate/config, readOnly: true}
            - {name: policies, mountPath: /etc/callgate/policies, readOnly: true}
            - {name: secrets, mountPath: /etc/callgate/secrets, readOnly: true}
            - {name: state, mountPath: /var/lib/callgate}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: callgate-config}
        - name: policies
          configMap: {name: callgate-policies}
        - name: secrets
          secret: {secretName: callgate, defaultMode: 288} # 0440
        - name: state
          emptyDir: {}
        - name: tmp
          emptyDir: {}
