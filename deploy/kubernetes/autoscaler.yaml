# Needs Prometheus and its adapter for the custom metrics API. The metric that asks for more pods wins.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: whisper-live
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: whisper-live
  minReplicas: 2
  maxReplicas: 16
  metrics:
    # Sessions rise before lag does. Set this to about 70% of what `whisper-live bench` finds for one pod.
    - type: Pods
      pods:
        metric:
          name: whisperlive_connections_active
        target:
          type: AverageValue
          averageValue: "100"
    # This holds on any hardware. 0.1 is just below the lag at which the server starts to give up accuracy.
    - type: Pods
      pods:
        metric:
          name: whisperlive_load
        target:
          type: AverageValue
          averageValue: 100m
  behavior:
    # Past its limit a pod's load leaps, which must not multiply the pods by ten.
    scaleUp:
      policies:
        - type: Percent
          value: 50
          periodSeconds: 60
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - type: Pods
          value: 1
          periodSeconds: 60
