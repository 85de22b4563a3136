# An agent that holds no key: its service-account token is its API key. This one lists the models.
# The kubelet replaces the token before it expires, so an agent that runs longer reads the file again.
apiVersion: batch/v1
kind: Job
metadata:
  name: example-agent
  namespace: payments
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: curlimages/curl
          command:
            - sh
            - -c
            - 'curl --fail-with-body -H "Authorization: Bearer $(cat /run/callgate/token)" $OPENAI_BASE_URL/models'
          env:
            - {name: OPENAI_BASE_URL, value: "http://callgate.callgate:8787/v1"}
            - {name: ANTHROPIC_BASE_URL, value: "http://callgate.callgate:8787"}
          volumeMounts:
            - {name: token, mountPath: /run/callgate, readOnly: true}
      volumes:
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: callgate, expirationSeconds: 3600, path: token}
