# A callgate policy. As it stands, it does what callgate does with no policy at all.
# A running proxy picks up changes. Try yours first:
#
#   callgate policy validate        callgate policy test        callgate check 'npm publish'
version: 1

# The default built-in rules are on. Add more: read-only, workspace-only, no-network, schema, flow, strict.
# packs: [no-network]

# Turn built-in packs or rules off, by id or glob. `disable: [default]` leaves only what this file adds.
# disable: [git.discard]

# What happens to a call that no rule matches. `deny` turns the rules into an allow-list.
default: allow

# Deny beats ask beats allow, in any order.
rules:
  # Stop a command, however it is wrapped or chained. The model reads the message.
  # - id: no-publish
  #   effect: deny
  #   command: npm publish
  #   message: Releases go through CI. Open a pull request instead.
  #   examples:
  #     deny: [cd web && npm publish --tag next]
  #     allow: [npm pack]

  # Have a person approve some calls of a tool. The condition is CEL.
  # - id: refund-cap
  #   effect: ask
  #   tool: issue_refund
  #   when: args.amount > 500

  # Make an exception. An allow lifts only the rules that it names.
  # - id: reset-is-fine-here
  #   effect: allow
  #   command: git reset
  #   overrides: [git.discard]

  # Try a rule out: it is logged, and stops nothing.
  # - id: migrations-are-generated
  #   effect: deny
  #   writes: "**/migrations/**"
  #   mode: observe
