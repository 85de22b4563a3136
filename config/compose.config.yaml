# The config of the proxy in compose.yaml. Its policy is kept in the store, and edited in the console.
identity:
  required: true
log:
  stdout: true
console:
  url: http://localhost:8788
