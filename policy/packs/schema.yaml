description: Arguments must fit the JSON Schema that the request declares for their tool.
rules:
  - id: schema.arguments
    effect: deny
    invalid_arguments: true
    message: The arguments do not fit the tool's schema. Correct them and call it again.
    examples:
      deny:
        - tool: issue_refund
          args: {amount: "900"}
          schema: &refund
            type: object
            properties: {amount: {type: number, minimum: 0}}
            required: [amount]
        - {tool: issue_refund, args: {}, schema: *refund}
      allow:
        - {tool: issue_refund, args: {amount: 12.5}, schema: *refund}
