apiVersion: apps/v1
kind: Deployment
metadata:
  name: whisper-live
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: whisper-live
  strategy:
    # An update needs one spare GPU. Without one, swap the two numbers.
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: whisper-live
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9091"
    spec:
      # Kubernetes would set WHISPER_LIVE_PORT to the Service's URL, and the server reads that as --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The preStop wait and --drain_s, with time to exit.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: whisper-live
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: server
          image: whisper-live
          env:
            - name: WHISPER_LIVE_MODEL
              value: turbo
            - name: WHISPER_LIVE_LOG_FORMAT
              value: json
            # Annotations cannot give Prometheus a key. This port serves only /metrics, and is not in the Service.
            - name: WHISPER_LIVE_METRICS_PORT
              value: "9091"
            - name: WHISPER_LIVE_OPEN_METRICS_PORT
              value: "true"
            - name: WHISPER_LIVE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: whisper-live
                  key: api-key
          ports:
            - name: http
              containerPort: 9090
            - name: metrics
              containerPort: 9091
          resources:
            requests:
              # A large GPU needs about a core for every 40 streams. The server picks --workers from the node's cores.
              cpu: "8"
              memory: 8Gi
            limits:
              memory: 16Gi
              nvidia.com/gpu: 1
          # /health answers while the model downloads and loads, so no startup probe is needed.
          livenessProbe:
            httpGet:
              path: /health
              port: http
            initialDelaySeconds: 30
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # So that the pod has left the Service by the time that its clients look for another.
            preStop:
              sleep:
                seconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /cache
            - name: tmp
              mountPath: /tmp
      volumes:
        # Each new pod downloads the model. A ReadWriteMany claim here lets all share one copy.
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
