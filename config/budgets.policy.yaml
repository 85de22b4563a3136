# Budgets for a shared proxy. See use against them with `callgate keys budgets`, or in the console.
version: 1

limits:
  # Every team has its own counter. The window slides.
  - id: team-tokens
    count: tokens
    max: 200000000
    per: team
    window: 30d
    message: Ask the platform team for more.

  # These stop one runaway agent long before it uses up its team's month.
  - {id: agent-rate, count: requests, max: 300, per: agent, window: 1m}
  - {id: agent-open, count: open_requests, max: 20, per: agent}

  # On trial: this one only logs the requests that it would refuse.
  - {id: agent-tokens, count: tokens, max: 10000000, per: agent, window: 24h, mode: observe}

profiles:
  # The bot names its customers. team-tokens bounds what it could spend by naming new ones.
  - agent: support-bot
    limits:
      - {id: customer-tokens, count: tokens, max: 200000, per: subject, window: 24h}
