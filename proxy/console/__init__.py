"""The web console. It runs in a process of its own, and shares only the settings and the store with a proxy.

`attach` is the part that `callgate serve` loads, `app` puts the site together, `guard` decides who gets in,
and `pages` has one module for each part of the site.
"""
