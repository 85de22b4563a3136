"""Lets teams share provider keys that the proxy holds, without seeing those keys or each other's data.

`access.Access.target` gives each request its `Target`. With no agent key and no held provider key that is the
plain one from `proxy.transport`, and nothing else here runs. Otherwise it is a `target.TenantTarget`, which

1. asks `tenant.Tenant` whether the team may use the models and stored ids that the request names,
2. replaces the agent's key with one from `provider_keys.ProviderKeys`, and
3. wraps the response in `response.KeyMaskingResponse`, which masks that key and has
   `ownership.OwnershipRecorder` record the team as owner of new ids.

Start with `Access.target`, then `TenantTarget.send`.
"""
