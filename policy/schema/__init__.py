"""The policy file's format, and the YAML reader that the proxy's config shares.

Start at `model.PolicyFile`. `yamlfile.Document` converts YAML to such types, or raises `ConfigError`
with the file and line.
"""
