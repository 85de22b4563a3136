# callgate on PostgreSQL, and an agent that can reach nothing else. See docs/cluster.md.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) OPENAI_API_KEY=... ANTHROPIC_API_KEY=...
#   docker compose up --detach --build
#   export AGENT_KEY=$(docker compose exec -T callgate callgate keys mint my-agent)
#   docker compose run --rm agent
name: callgate

services:
  callgate:
    build: ..
    command: [serve, --workers, "2"]
    environment:
      CALLGATE_CONFIG: /etc/callgate/config.yaml
      CALLGATE_STORE: postgresql://callgate:${POSTGRES_PASSWORD:?choose one of letters and digits}@postgres/callgate
      CALLGATE_OPENAI_KEY: ${OPENAI_API_KEY:-}
      CALLGATE_ANTHROPIC_KEY: ${ANTHROPIC_API_KEY:-}
    volumes:
      - ./compose.config.yaml:/etc/callgate/config.yaml:ro
      - state:/var/lib/callgate # The log's journal, which must outlive the container.
    ports:
      - 127.0.0.1:8787:8787
      - 127.0.0.1:8788:8788 # The console. `callgate logins add NAME --role admin` makes its first login.
    networks: [outside, agents, store]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8787/readyz')"]
      interval: 10s
    stop_grace_period: 130s # Longer than shutdown_seconds.
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: callgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one of letters and digits}
    volumes:
      - store:/var/lib/postgresql/data
    networks: [store]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, callgate]
      interval: 2s
      retries: 30
    restart: unless-stopped

  agent: # Put your own here. This one lists the models.
    profiles: [agent]
    image: curlimages/curl
    command: [--silent, --header, "Authorization: Bearer ${AGENT_KEY:-}", "http://callgate:8787/v1/models"]
    environment:
      OPENAI_BASE_URL: http://callgate:8787/v1
      OPENAI_API_KEY: ${AGENT_KEY:-}
      ANTHROPIC_BASE_URL: http://callgate:8787
      ANTHROPIC_API_KEY: ${AGENT_KEY:-}
    networks: [agents]
    depends_on:
      callgate: {condition: service_healthy}

networks:
  outside: {}
  agents: {internal: true} # No route out. Tool servers join this network.
  store: {internal: true}

volumes:
  state: {}
  store: {}
