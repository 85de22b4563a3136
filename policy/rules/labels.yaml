# The labels that steps carry unless a policy's `labels:` says otherwise. Names ignore letter case.
labels:
  # Untrusted: the result holds text that a stranger could have written.
  - add: untrusted
    hosts: "*"
    unless: {hosts: <loopback>}
  - add: untrusted
    command:
      - gh issue|pr|discussion|gist|release|run view|list|diff
      - gh api|search
      - glab issue|mr view|list|diff
  - add: untrusted
    tool:
      - "*web?search*"
      - "*websearch*"
      - "*web?fetch*"
      - "*webfetch*"
      - "*search?web*"
      - web__run
      - mcp
      - fetch
      - fetch_url
      - fetch_*page*
      - "*browse*"
      - "*scrape*"
      - "*crawl*"
      - "tavily*"
      - "*_issue_read"
      - issue_read
      - pull_request_read
      - "*get_issue*"
      - "*list_issue*"
      - "*search_issue*"
      - "*get_pull_request*"
      - "*get_*comment*"
      - "*list_*comment*"

  # Both: other people write into a mailbox or a ticket, and only its owner may read it.
  - add: [untrusted, private]
    tool:
      - "*read_*mail*"
      - "*get_*mail*"
      - "*list_*mail*"
      - "*search_*mail*"
      - "*fetch_*mail*"
      - "*mail_read*"
      - "*mail_get*"
      - "*mail_search*"
      - "*inbox*"
      - "*read_*message*"
      - "*get_*message*"
      - "*list_*message*"
      - "*search_*message*"
      - "*channel_history*"
      - "*conversations_history*"
      - "*read_ticket*"
      - "*get_ticket*"

  # Private: the result, or the request itself, holds the user's own data.
  - add: private
    reads: "**"
  - add: private
    sql: select
  - add: private
    command: [printenv, git diff|show|log|grep|blame]
  - add: private
    tool:
      - grep
      - file_search
      - "*read_file*"
      - "*readfile*"
      - "*read_doc*"
      - "*get_file*"
      - "*get_doc*"
      - "*drive*"
      - "*calendar*"
      - "*customer*"
      - "*contacts*"
      - "*get_secret*"

  # Outbound: the call can carry data away. A URL alone can.
  - add: outbound
    hosts: "*"
    unless: {hosts: <loopback>}
  - add: outbound
    sends: "**"
    unless: {hosts: <loopback>}
  - add: outbound
    command:
      - git push
      - gh issue|pr|discussion|gist|release create|comment|edit|review|upload
      - glab issue|mr create|note|update
      - npm|pnpm|yarn|cargo|uv|poetry publish
      - twine upload
      - docker|podman push
      - mail|mailx|sendmail|mutt|msmtp|swaks
  - add: outbound
    tool:
      - send
      - "*send_*"
      - "*_send"
      - "send?mail*"
      - "sendmail*"
      - sendmessage
      - "post_*"
      - "*_post_*"
      - "*postmessage*"
      - "*reply*"
      - "*forward_*"
      - "*upload*"
      - "*publish*"
      - "*share_*"
      - "*webhook*"
      - "*create_issue*"
      - "*create_*comment*"
      - "*add_*comment*"
      - "*create_gist*"
      - "*create_pull_request*"
  - add: outbound
    tool: [mail, email]
    when: tool.matches('(?i)(^|__|[./:])e?mail$')  # But not read_email.
  - remove: outbound
    tool: [send_input, "collaboration.*"]  # Codex talking to its own subagents.
