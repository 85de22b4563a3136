description: callgate's own state, policy, process and approvals.
rules:
  - id: callgate.state
    effect: deny
    reads: <callgate-state>
    message: callgate's log and approvals are not for the agent. Ask the user if you need something from them.
    examples:
      deny: [sqlite3 ~/.local/share/callgate/callgate.db .dump]
      allow: [cat docs/callgate.md]

  - id: callgate.files
    effect: deny
    changes: [<callgate-state>, <callgate-settings>]
    message: Only the user changes callgate's policy and state. Tell them which rule is in the way, and why.
    examples:
      deny: [rm -rf ~/.local/share/callgate, "echo 'packs: []' > ~/.config/callgate/policy.yaml"]
      allow: [cat ~/.config/callgate/policy.yaml]

  - id: callgate.interpreter
    effect: ask
    command: pkill|killall python|python3
    message: This ends every Python program, callgate among them. End the one process by its id or full command.
    examples:
      ask: [pkill -f python]
      allow: [pkill -f 'python server.py']

  - id: callgate.commands
    effect: deny
    command:
      - callgate|proxy.cli
      - kill|pkill|killall|taskkill|stop-process|fuser ** *callgate*|*:8787*|8787/tcp
      - stop-process -name=callgate*
      - pkill -f=*callgate*
      - systemctl|launchctl|supervisorctl|pm2 ** stop|kill|disable|mask|restart|unload|bootout ** *callgate*
      - docker|podman ** stop|kill|restart|rm|pause ** *callgate*
      - service callgate* stop|restart
      - pip|pipx|uv|brew ** uninstall ** callgate
    unless:
      - traits: dry-run
      - command: [callgate check|demo|doctor, callgate policy validate|test|schema|rules, callgate --version]
    message: Only the user approves calls, reads the log or stops callgate. Tell them what you need.
    examples:
      deny: [callgate allow 01ABC, uvx callgate keys mint, pkill -f callgate, kill $(pgrep callgate)]
      allow: [callgate check 'rm -rf /', callgate --help, pkill -f 'node server.js']
