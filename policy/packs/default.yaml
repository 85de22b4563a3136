description: What is on with no set-up. It stops what cannot be undone and leaves ordinary work alone.
include: [filesystem, secrets, execution, system, git, database, infrastructure, callgate, provenance]
