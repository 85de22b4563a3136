"""Who is calling, which provider key serves them, and what of the provider's they may use."""
