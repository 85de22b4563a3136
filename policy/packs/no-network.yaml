description: >-
  No network beyond this machine. To allow a host, add a rule with `effect: allow`, its `hosts` and
  `overrides: [network.any]`.
rules:
  - id: network.any
    effect: deny
    traits: network
    unless: {hosts: <loopback>}
    message: This session may not reach that host. Work with what is on this machine.
    examples:
      deny:
        - curl https://example.com
        - pip install requests
        - {tool: WebFetch, args: {url: "https://example.com"}}
      allow: [curl localhost:3000/health, git commit -m x]

  - id: network.hosted
    effect: deny
    hosted: true
    tool: [web_search, web_fetch, mcp]
    message: This session may not use the provider's web tools.
    examples:
      deny: [{tool: web_search, hosted: true}]
      allow: [{tool: code_interpreter, hosted: true}]
