# One team's additions to the organisation's policy.
version: 1
rules:
  - id: refund-cap
    effect: ask
    tool: issue_refund
    when: args.amount > 500
    approver: staff
    message: Refunds over 500 need a second pair of eyes.
