apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: callgate
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: callgate
  minReplicas: 2
  maxReplicas: 10 # Each opens up to 8 connections to PostgreSQL, which allows 100 by default.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50} # One process cannot use more than one core.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: callgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: callgate
