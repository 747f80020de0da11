apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: whisper-live
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: whisper-live
