"""The web console. It runs in a process of its own, and shares only the settings and the store with a proxy.

Start at `app`, which builds the site. `auth` checks the session, and passes a `ConsoleRequest` (the login,
the form and the shared `ConsoleState`) to a handler in `pages`. The handler returns a page from
`templates/`, or an `Outcome` for console.js. `supervisor` is the only part that `callgate serve` loads.
"""
