from tests.support.teams import key, minted, proxy  # noqa: F401
