description: Files outside the workspace and the temp folders are neither read nor changed.
rules:
  - id: workspace.outside
    effect: deny
    paths: <outside>
    unless: {paths: [<workspace>, <temp>, /tmp, /dev/zero, /dev/urandom, /dev/random, /dev/fd/*]}
    message: This session is confined to the workspace. Use a path inside it, or a temp folder.
    examples:
      deny: [cat /etc/hosts, ls .., cd ~ && touch x, {tool: Read, args: {file_path: ../other/a.py}}]
      allow: [cat src/app.py, cp app.py /tmp/app.py, ls 2>/dev/null]

  - id: workspace.unknown
    effect: deny
    changes: <unknown>
    message: The path is only known at run time, so it may lie outside the workspace. Write it out.
    examples:
      deny: [rm "$TARGET"]
      allow: [T=out.txt; rm "$T"]
