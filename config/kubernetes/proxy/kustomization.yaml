apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: callgate
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - scaling.yaml
  - network-policy.yaml
images:
  - name: callgate
    newName: registry.example.com/callgate # Where you pushed the image.
    newTag: 0.1.0
configMapGenerator:
  - name: callgate-config # Its name gets a hash, so a change restarts the pods.
    files:
      - config.yaml
  - name: callgate-policies # Its name stays, so a change is taken up without a restart.
    options:
      disableNameSuffixHash: true
    files:
      - policies/teams.yaml
      - policies/organisation.yaml
      - policies/payments.yaml
