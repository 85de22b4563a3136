apiVersion: v1
kind: Service
metadata:
  name: callgate
spec:
  selector:
    app.kubernetes.io/name: callgate
  ports:
    - {name: http, port: 8787, targetPort: http}
    - {name: https, port: 443, targetPort: http} # For agents whose DNS leads model hosts here.
    - {name: console, port: 8788, targetPort: console}
