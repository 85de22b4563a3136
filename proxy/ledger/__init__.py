"""Stores the model's view of each turn that the agent saw differently, and restores it on later requests.

The agent never sees a denied call, so the history that it sends back lacks that call and its error. A turn
that the agent sends back is an *echo*. A *turn id* is any id or signature by which an echo is recognised.

- `recorder.HistoryRecorder` collects a response's hidden rounds into an `Entry`, and saves it before the
  agent gets any turn id that depends on it.
- `restore.Ledger` finds the entry for each echo and adds it to `Request.restorations`, which
  `proxy.dialects.splicing` writes into the history.
- `settled.SETTLED` remembers the restored start of a history, for the request that follows.
- `encrypted.EncryptedStore` derives each entry's key, and encrypts the entry.
- `labels` and `written_files` keep what rules know of a conversation. `sessions` does so for /v1/evaluate.

Start with `HistoryRecorder.refuse`, then `Ledger.restore`.
"""
