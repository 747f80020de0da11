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
    # This rises with each new stream, before there is any lag, and means the same on any hardware.
    - type: Pods
      pods:
        metric:
          name: whisperlive_capacity_used
        target:
          type: AverageValue
          averageValue: 700m
    # At 0.1, finals wait about as long as makes the server start to give up accuracy.
    - type: Pods
      pods:
        metric:
          name: whisperlive_load
        target:
          type: AverageValue
          averageValue: 100m
  behavior:
    # A pod's load jumps once it is past its limit. This keeps that from multiplying the pods by ten.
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
