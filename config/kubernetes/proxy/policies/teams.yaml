# List each policy file in kustomization.yaml too. Pods get a new team and its file in one step.
teams:
  payments:
    namespaces: [payments]
    policy: payments.yaml
