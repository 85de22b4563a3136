"""The ledger: keeps the model's view of each turn that the agent saw differently, and puts it back.

`entries` names and encrypts entries, `turns` recognises an echoed turn, and `memory` and `scripts` keep what
rules know about a conversation.
"""
