# Guards on the whole conversation. They run in this order. See docs/processors.md.
version: 1
packs: [flow]    # flow: after untrusted content and private data, sending out needs approval

processors:
  - secrets                       # keys and passwords reach the provider as placeholders
  - pii:                          # so does personal data, and the model's own is taken out of its reply
      kinds: [email, phone, card, iban, national_id]
  - regex:
      id: codenames
      patterns: 'project (falcon|heron)'
      ignore_case: true
      on: output
      strategy: block
      message: It names an unreleased project.
  - instructions:
      text: Words such as [EMAIL_0a1b2c3d4e5f] stand for private values. Use them unchanged in tool calls.
  - system_prompt
  - token_limit: {max_result: 20000}
  - tone.py:Tone:                 # your own class, in a file beside this one
      phrases: [calm down, as I already said]

# These two send text to the address that you give.
#  - moderation:
#      url: https://api.openai.com/v1
#      api_key_env: OPENAI_API_KEY
#  - judge:
#      url: http://127.0.0.1:11434/v1
#      model: qwen3:4b
#      tools: [send_email]
#      instruction: Mail may only be sent when the user asked for it.
