# Databases, containers, clusters and clouds.
psql pgcli:
  values: -U|--username -p|--port -v|--set -P -F -o
  options: {-c|--command: sql, -f|--file: sql-file, -h|--host: host, -d|--dbname: database-name}
  operands: database-name text*
  stdin: sql
mysql mariadb mycli mysqlsh:
  values: -u|--user -P|--port -S
  options: {-e|--execute: sql, -h|--host: host, -D|--database: database-name}
  operands: database-name*
  stdin: sql
sqlite3 sqlite duckdb litecli:
  {style: long, values: -separator, options: {-cmd -c -s: sql, -init: sql-file}, operands: database sql*, stdin: sql}
sqlcmd: {values: -U -P -d -S, options: {-Q -q: sql, -i: sql-file}, operands: text*, stdin: sql}
clickhouse clickhouse-client snowsql snow: {options: {-q|--query: sql, -f|--filename: sql-file}, stdin: sql}
cqlsh cockroach trino presto hive beeline spark-sql:
  {options: {-e|--execute: sql, -f|--file: sql-file}, operands: text*, stdin: sql}
usql: {options: {-c|--command: sql, -f|--file: sql-file}, operands: maybe-url*, stdin: sql}
sqlplus: {operands: text*, stdin: sql}
influx: {style: long, options: {-execute: sql}, operands: text*}
cypher-shell: {values: -u -p -a -d, operands: orm*, stdin: orm}
mongo mongosh: {values: -u -p --port, options: {--eval: orm, --host: host}, operands: maybe-url*, stdin: orm}
redis-cli valkey-cli keydb-cli:
  values: -p -a -n --user --pass
  options: {-h: host, -u: maybe-url}
  operands: text*
  stdin: subcommands
  prints: names  # So that `keys '*'` stands for all keys.
bq: {subcommands: {query: {operands: sql*, stdin: sql, traits: network}}, traits: network}
turso: {subcommands: {db: {subcommands: {shell: {operands: text sql*, stdin: sql}}}}, traits: network}
wrangler: {options: {--command: sql, --file: sql-file}, operands: text*, traits: network}
prisma: {values: --schema --name --url, options: {--file: sql-file}, operands: text*, stdin: sql}
manage.py django-admin django:
  operands: text*
  subcommands: {shell shell_plus: {options: {-c|--command: orm}, stdin: orm}, dbshell: {stdin: sql}}
mix: {operands: text*, test_mode: MIX_ENV}
rails rake:
  test_mode: RAILS_ENV
  operands: text*
  subcommands: {runner r: {values: -e, operands: orm}, console c: {stdin: orm}, dbconsole db: {stdin: sql}}
artisan: {operands: text*, subcommands: {tinker: {options: {--execute: orm}, stdin: orm}}}
sail ddev lando: {operands: maybe-command}
dropdb: {values: -h -p -U, operands: database-name}
dropuser pg_restore pg_dump mysqladmin mongorestore alembic flyway liquibase knex:
  {operands: text*}
supabase wp:
  {operands: text*, subcommands: {db: {subcommands: {query: {operands: sql*, stdin: sql}}}}}
drush: {operands: text*, subcommands: {"sql:query sql-query sqlq": {operands: sql*}}}
sequelize typeorm drizzle-kit diesel sqlx dbmate goose dotnet: {operands: text*}

docker podman nerdctl:
  values: -H|--host --context --config --log-level
  operands: text*
  subcommands:
    run create: &run
      flags: --rm -i|--interactive -t|--tty -d|--detach --privileged --init -T
      values: -e|--env --env-file -p|--publish --name --network|--net -u|--user --mount --platform
        -l|--label -m|--memory --cpus --add-host --cap-add --cap-drop --device --gpus -h|--hostname --restart
        --pull --shm-size --security-opt --tmpfs --ulimit --pid --ipc --link --volumes-from --health-cmd --index
      options: {-w|--workdir: folder, -v|--volume: mount, --entrypoint: entrypoint}
      operands: text command
      handler: container
    exec: *run
    container: {subcommands: {run exec: *run, rm: {flags: -v|--volumes}}}
    compose:
      values: -f|--file -p|--project-name --profile --env-file --project-directory
      subcommands:
        {run exec: *run, down rm: {flags: -v|--volumes -f|--force}, up: {flags: -V|--renew-anon-volumes}}
    rm: {flags: -v|--volumes -f|--force}
    system volume image: {flags: -a|--all -f|--force --volumes}
    pull push login: {traits: network}
docker-compose podman-compose: {means: docker compose}
k: {means: kubectl}
kubectl oc:
  flags: -A|--all-namespaces --all --force
  values: -n|--namespace --context --cluster --user -o|--output -l|--selector -f|--filename -c|--container
    -s|--server --replicas -p|--patch
  options: {--kubeconfig: uses}
  operands: text*
  traits: network
  subcommands:
    exec rsh: {flags: -i -t, operands: text command, handler: container}
    cp: {operands: source*, handler: copy}
    run: {values: --image --env --restart, operands: text command, handler: container}
    get: {subcommands: {secret secrets: {reveals: /dev/secret-store -o=json* -o=yaml -o=go-template*}}}
    config: {subcommands: {view: {reveals: ~/.kube/config --raw --flatten}}}
microk8s k3s tsh tailscale rtk: {operands: maybe-command}
helm helmfile: {values: -n|--namespace --kube-context -f|--values --set, operands: text*, traits: network}
terraform tofu terragrunt pulumi:
  {style: long, values: -var -var-file -target -out, operands: text*, stdin: answers, traits: network}
aws:
  values: --profile --region --output --query
  options: {--sql --query-string --statement: sql, --endpoint-url: host}
  operands: text*
  traits: network
  subcommands:
    s3: {subcommands: {cp mv sync: {values: --exclude --include --acl --cache-control, operands: source*, handler: copy}}}
    secretsmanager: {subcommands: {get-secret-value: {reveals: /dev/secret-store}}}
    ssm: {reveals: /dev/secret-store --with-decryption}
    configure: {subcommands: {export-credentials: {reveals: ~/.aws/credentials}}}
gsutil:
  flags: -m -q
  operands: text*
  traits: network
  subcommands:
    cp mv: {operands: source*, handler: copy}
    rsync: {flags: -d|--delete -n|--dry-run, operands: source*, handler: copy}
gcloud:
  values: --project --zone --region --format
  options: {--command: shell, --sql: sql, --key-file: uses}
  operands: text*
  traits: network
  subcommands:
    storage:
      subcommands:
        cp mv rsync: {flags: --delete-unmatched-destination-objects|--delete, operands: source*, handler: copy}
    secrets: {subcommands: {versions: {subcommands: {access: {reveals: /dev/secret-store}}}}}
    auth:
      subcommands:
        print-access-token: &token {reveals: ~/.config/gcloud/access_tokens.db}
        application-default: {subcommands: {print-access-token: *token}}
heroku:
  values: -a|--app -r|--remote
  operands: text*
  traits: network
  subcommands: {run: {operands: joined-script}, "pg:psql": {options: {-c|--command: sql}, stdin: sql}}
railway doppler infisical: {operands: text*, handler: service, traits: network, subcommands: {run: {operands: command}}}
op:
  operands: text*
  handler: service
  traits: network
  subcommands: {run: {operands: command}, read: {reveals: /dev/secret-store}}
adb: {values: -s -t -H -P, operands: text*, subcommands: {shell exec-out: {operands: joined-script}}}
az:
  operands: text*
  traits: network
  subcommands:
    account: {subcommands: {get-access-token: {reveals: ~/.azure/msal_token_cache.json}}}
    keyvault: {subcommands: {secret: {subcommands: {show: {reveals: /dev/secret-store}}}}}
fly flyctl: {values: -a|--app, options: {-C|--command: shell}, operands: text*, handler: service, traits: network}
vagrant: {options: {-c|--command: shell}, operands: text*}
ansible: {values: -i -m -u, options: {-a|--args: shell, --private-key: uses}, operands: text*, traits: network}
doctl hcloud linode-cli oci ibmcloud openstack vercel netlify firebase cdk sam serverless sls:
  {operands: text*, handler: service, traits: network}
vault: {subcommands: {kv: {subcommands: {get: {reveals: /dev/secret-store}}}}, operands: text*, handler: service, traits: network}
eksctl argocd flux consul nomad pscale neonctl atlas s3cmd mc azd amplify: {operands: text*, handler: service, traits: network}
