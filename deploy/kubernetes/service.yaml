apiVersion: v1
kind: Service
metadata:
  name: whisper-live
spec:
  selector:
    app.kubernetes.io/name: whisper-live
  ports:
    - name: http
      port: 9090
      targetPort: http
