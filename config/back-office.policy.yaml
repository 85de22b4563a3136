# For an assistant that queries the shop's database, writes mail, refunds orders and pays suppliers.
#
#   callgate serve --policy config/back-office.policy.yaml
version: 1

rules:
  - id: no-personnel-data
    effect: deny
    tables: [salaries, "hr.*"]
    message: Personnel data is closed to this assistant.
    examples:
      allow:
        - {tool: execute_sql, args: {sql: SELECT sum(total) AS salaries FROM orders}}
      deny:
        - {tool: execute_sql, args: {sql: WITH s AS (SELECT * FROM "Salaries") SELECT * FROM s}}
        - {tool: execute_sql, args: {sql: CALL monthly_report()}}  # A procedure can use any table.
        - psql -c 'SELECT * FROM orders JOIN hr.reviews USING (id)'

  - id: changes-need-approval
    effect: ask
    approver: staff
    writes_tables: "*"
    unless: {writes_tables: [notes, "draft_*"]}
    examples:
      allow:
        - {tool: execute_sql, args: {sql: INSERT INTO notes SELECT * FROM orders}}
      ask:
        - {tool: execute_sql, args: {sql: UPDATE orders SET total = 0 WHERE id = 7}}

  - id: mail-stays-inside
    effect: deny
    recipients_outside: [example.com, "*.example.com"]
    message: Mail and invitations go only to colleagues.
    examples:
      allow:
        - {tool: send_email, args: {to: Dana <dana@example.com>}, user_said: Tell dana@example.com}
      deny:
        - {tool: send_email, args: {to: dana@example.com, bcc: lee@example.com; lee@example.net}}
        - {tool: create_event, args: {attendees: [{email: lee@example.net}]}}
        - mail -s Report -c lee@example.net dana@example.com

  - id: verify-before-refund
    effect: deny
    tool: issue_refund
    unless_result: {tool: verify_identity, same: customer_id, when: result.verified}
    message: Call verify_identity for this customer first, and wait for its answer.
    examples:
      allow:
        - tool: issue_refund
          args: {customer_id: C1, amount: 20}
          earlier: [{tool: verify_identity, args: {customer_id: C1}, result: {verified: true}}]
      deny:
        - {tool: issue_refund, args: {customer_id: C1, amount: 20}}
        - tool: issue_refund
          args: {customer_id: C2, amount: 20}
          earlier:
            - {tool: verify_identity, args: {customer_id: C1}, result: {verified: true}}
            - {tool: verify_identity, args: {customer_id: C2}, result: {verified: false}}

  - id: pay-in-office-hours
    effect: ask
    approver: staff
    tool: pay_supplier
    when: >-
      now.getDayOfWeek("Europe/Berlin") in [0, 6]
      || now.localTime("Europe/Berlin") < "08:30" || now.localTime("Europe/Berlin") >= "18:00"
    examples:
      allow:
        - {tool: pay_supplier, time: 2026-07-01T06:30Z, claims: {department: finance}}
      ask:
        - {tool: pay_supplier, time: 2026-12-01T06:30Z, claims: {department: finance}}
        - {tool: pay_supplier, time: 2026-07-04T12:00+02:00, claims: {department: finance}}

  - id: only-finance-pays
    effect: deny
    tool: pay_supplier
    when: '!(has(claims.department) && claims.department == "finance")'
    message: Only the finance department pays suppliers.
    examples:
      deny:
        - {tool: pay_supplier, claims: {department: sales}}
        - {tool: pay_supplier, groups: finance}  # A header can name a group, but never a claim.
