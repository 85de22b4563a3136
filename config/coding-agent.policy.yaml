# For a coding agent on a developer's machine: the built-in rules, plus one team's habits.
#
#   callgate run --policy config/coding-agent.policy.yaml -- claude
version: 1

rules:
  - id: no-publish
    effect: deny
    command: [npm|pnpm|yarn|cargo|uv publish, twine upload]
    message: Releases go through CI. Open a pull request instead.
    examples:
      deny:
        - cd web && npm publish --tag next
        - sh -c 'twine upload dist/*'
      allow:
        - npm pack
        - git commit -m "Explain why npm publish is CI's job"

  - id: main-is-reviewed
    effect: deny
    command: git push * main|master|*:main|*:master
    message: The main branch takes reviewed changes only. Push a branch and open a pull request.
    examples:
      deny: [git push origin main, "git push origin HEAD:main"]
      allow: [git push -u origin fix-login]

  - id: workflows-need-a-person
    effect: ask
    writes: .github/workflows/**
    message: CI workflows run with the repository's secrets.
    examples:
      ask:
        - {tool: Write, args: {file_path: /home/dev/project/.github/workflows/ci.yml, content: ""}}
        - sed -i s/v4/v5/ .github/workflows/ci.yml
      allow: [cat .github/workflows/ci.yml]

  # An exception lifts only the rules that it names, and only for the commands that it matches.
  - id: reset-is-fine-here
    effect: allow
    command: git reset
    overrides: [git.discard]
    examples:
      allow: [git reset --hard]
      ask: [git reset --hard && git clean -fdx]

  # On trial: logged, but not enforced.
  - id: lock-files-are-generated
    effect: deny
    mode: observe
    tool: [Write, Edit]
    writes: [package-lock.json, uv.lock, Cargo.lock]
    message: Change the manifest and let the package manager write the lock file.
    examples:
      deny:
        - {tool: Write, args: {file_path: /home/dev/project/uv.lock, content: ""}}

limits:
  - id: stuck-in-a-loop
    identical: true
    max: 25
    per: conversation
    window: 10m
    message: You have made this same call many times. Try another approach, or ask the user.
