description: Look but do not touch. Commands must be ones known to change nothing; temp folders stay writable.
rules:
  - id: read-only.files
    effect: deny
    changes: "**"
    unless: {changes: <temp>}
    message: This session is read-only. Describe the change instead of making it.
    examples:
      deny: [echo x > notes.txt, sed -i s/a/b/ app.py, {tool: Write, args: {file_path: a.txt, content: x}}]
      allow: [cat app.py, sort data.csv > /tmp/sorted.csv]

  - id: read-only.commands
    effect: deny
    command: "?*"
    unless:
      - traits: [local, inert, wrapper]
      - command:
          - git branch|tag|remote|stash --list|-l|-a|-v|-r|--show-current
          - git stash|worktree list
          - git config --get|--list|-l
          - kubectl|oc get|describe|logs|top|explain|version
          - docker|podman ps|images|logs|inspect|version
          - gh pr|issue|run|repo|release view|list|diff|checks|status
          - npm|pnpm|yarn|pip|cargo ls|list|show|view|freeze|tree|outdated
          - env
      - sql: select
    message: This session is read-only, and this program may change things. Use commands that only read.
    examples:
      deny: [git commit -m x, npm install, python script.py]
      allow: [git log --oneline | head, grep -rn TODO src, kubectl get pods, psql -c 'select 1']

  - id: read-only.sql
    effect: deny
    sql: [insert, update, delete, truncate, create, alter, drop, grant, other]
    message: This session is read-only. Use SELECT, with no locks and only built-in functions that change nothing.
    examples:
      deny:
        - {tool: run_sql, args: {sql: "UPDATE orders SET paid = true WHERE id = 1"}}
        - {tool: run_sql, args: {sql: "SELECT pg_terminate_backend(1)"}}
      allow: [{tool: run_sql, args: {sql: SELECT 1}}]
