# For a bot that talks to customers: only listed tools, with caps on what it can give away.
#
#   callgate serve --policy config/support-bot.policy.yaml
version: 1
packs: [schema, flow]
default: deny

rules:
  - id: look-things-up
    effect: allow
    tool: [search_help, get_order, get_ticket, get_customer]
    examples:
      allow:
        - {tool: search_help, args: {query: drop table legs}}
      deny:
        - {tool: delete_customer, args: {id: 7}}
        - ls

  - id: serve-the-customer
    effect: allow
    tool: [issue_refund, send_email, escalate]

  - id: large-refund
    effect: ask
    approver: staff  # The customer in the chat must not be the one who is asked.
    tool: issue_refund
    when: args.amount > 100 && !("finance" in subject.groups)
    message: Refunds over 100 need a colleague's approval. Tell the customer that it is being reviewed.
    examples:
      ask:
        - {tool: issue_refund, args: {order: A1, amount: 250}}
        - {tool: issue_refund, args: {order: A1, amount: "250"}}
      allow:
        - {tool: issue_refund, args: {order: A1, amount: 40}}
        - {tool: issue_refund, args: {order: A1, amount: 250}, groups: finance}
      deny:
        - {tool: issue_refund, args: {order: A1}}
        - {tool: issue_refund, args: {order: A1, amount: -40}}

# Counted across chats and replicas, so that many small refunds cannot add up to a large one.
limits:
  - id: refunds-per-day
    tool: issue_refund
    sum: args.amount
    max: 500
    per: subject
    window: 24h
    message: This customer has reached today's refund limit. Escalate the case instead.

profiles:
  # Visitors who have not signed in can only search.
  - group: guests
    allow_tools: [search_help, escalate]

  # Staff answer every ask, the packs' too, and a call is held for a minute while they look at it.
  - agent: "*"
    wait: 60
    approver: staff
