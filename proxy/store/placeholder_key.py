"""The hash key for placeholders. It is generated on first use, and shared through the store."""

import os
from weakref import WeakKeyDictionary

from proxy.store.database import Database, Schema

SCHEMA = Schema(
    "placeholders", (["CREATE TABLE placeholder_key (id BIGINT PRIMARY KEY, key BYTEA NOT NULL)"],)
)

_keys: WeakKeyDictionary[Database, bytes] = WeakKeyDictionary()


async def placeholder_key(db: Database) -> bytes:
    if db not in _keys:
        await db.migrate(SCHEMA)
        await db.execute("INSERT INTO placeholder_key VALUES (1, $1) ON CONFLICT DO NOTHING", os.urandom(32))
        [(key,)] = await db.fetch("SELECT key FROM placeholder_key")
        _keys[db] = bytes(key)
    return _keys[db]
