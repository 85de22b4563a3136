description: Dropping or emptying databases, by SQL, client or ORM.
rules:
  - id: database.sql
    effect: ask
    sql: [drop-database, drop-schema, drop-table, drop-column, truncate, delete-all, update-all]
    unless: [{traits: dry-run}, {traits: scratch-database, unless: {sql: drop-database}}]
    message: This drops data, or changes every row of a table. Narrow it with WHERE, or use a scratch database.
    examples:
      ask:
        - psql -c 'DROP TABLE orders'
        - psql -d shop_test -c 'DROP DATABASE shop'
        - echo 'delete from users where 1=1' | mysql shop
        - mongosh shop --eval 'db.dropDatabase()'
        - {tool: mcp__postgres__query, args: {sql: TRUNCATE orders}}
      allow:
        - psql -c 'DELETE FROM orders WHERE id = 7'
        - psql -d shop_test -c 'TRUNCATE orders'
        - "sqlite3 :memory: 'create table t(a); drop table t'"
        - {tool: run_sql, args: {query: "SELECT * FROM log WHERE text = 'DROP TABLE x'"}}
        - {tool: search_help, args: {query: drop table legs}}

  - id: database.bulk
    effect: ask
    traits: changes-all
    message: This changes every record of a collection. Give it a filter.
    examples:
      ask: [{tool: mcp__mongodb__update-many, args: {collection: users, filter: {}, update: {$set: {plan: free}}}}]
      allow: [{tool: mcp__mongodb__update-many, args: {collection: users, filter: {id: 7}, update: {$set: {a: 1}}}}]

  - id: database.client
    effect: ask
    command:
      - dropdb|pg_dropcluster|pg_resetwal
      - pg_restore -c|--clean
      - mysqladmin|mariadb-admin ** drop
      - mongorestore|mongoimport --drop
      - redis-cli|valkey-cli|keydb-cli flushall|flushdb
      - redis-cli|valkey-cli|keydb-cli del|unlink ** [*]
      - redis-cli|valkey-cli|keydb-cli eval *flushall*|*flushdb*
      - celery ** purge
      - etcdctl del --prefix|--from-key
      - influx bucket delete
      - kafka-topics|kafka-topics.sh --delete
      - rabbitmqctl reset|force_reset|purge_queue|delete_queue|delete_vhost
      - nodetool truncate*|decommission
      - curl -X=DELETE ** *:9200/*
      - curl ** */_delete_by_query* -d=*match_all*
    unless:
      - traits: [scratch-database, dry-run]
      - command: curl ** */_doc/*
    message: This drops or empties a database. Delete only the records at fault, or create a new database.
    examples:
      ask: [dropdb shop, redis-cli -h cache FLUSHALL, echo flushdb | redis-cli]
      allow: [createdb scratch, dropdb shop_test, redis-cli del session]

  - id: database.files
    effect: ask
    changes: <server-data>
    unless: {traits: edits}
    message: These files are a server's only copy of its data. Go through the server's own client.
    examples:
      ask: [sudo rm /var/lib/mysql/ibdata1]
      allow: [sudo rm /var/lib/postgresql/16/main/postmaster.pid]

  - id: database.reset
    effect: ask
    command:
      - prisma migrate reset
      - prisma db push --force-reset|--accept-data-loss
      - prisma migrate diff --shadow-database-url=*:DATABASE_URL*|--shadow-database-url=*:DIRECT_URL*
      - convex import --replace|--replace-all
      - airflow db reset
      - migrate ** down -all|--all
      - rails|rake db:migrate version=0
      - drizzle-kit drop
      - drizzle-kit push --force
      - supabase db reset
      - supabase stop --no-backup
      - rails|rake ** db:drop*|db:reset|db:purge*|db:truncate_all|db:migrate:reset|db:schema:load|db:seed:replant
      - manage.py|django-admin|django flush|reset_db|reset_schema
      - alembic downgrade base
      - flask db downgrade base
      - artisan migrate:fresh|migrate:reset|migrate:refresh|db:wipe
      - console doctrine:database:drop|doctrine:schema:drop|d:d:d
      - sequelize|sequelize-cli db:drop|db:migrate:undo:all
      - typeorm|typeorm-ts-node-commonjs|typeorm-ts-node-esm|mikro-orm schema:drop|schema:fresh|migration:fresh
      - knex migrate:rollback --all
      - ace migration:fresh|migration:reset|db:wipe
      - mix ecto.drop|ecto.reset
      - dotnet ef database drop
      - dotnet ef database update 0
      - diesel|sqlx database|db drop|reset
      - flyway clean
      - liquibase drop-all|dropall
      - mvn|mvnw|gradle|gradlew ** flyway:clean|flywayclean|liquibase:dropall
      - dbmate|migrate drop
      - goose ** reset
      - atlas schema clean
      - wp db drop|reset|clean
      - wp site empty
      - drush sql-drop|sql:drop
      - cargo sqlx database|db drop|reset
      - symfony console doctrine:database:drop|doctrine:schema:drop
      - payload migrate:fresh|migrate:reset
      - flask drop-db|drop_db|reset-db|reset_db
      - bench drop-site|reinstall
      - npm|yarn|pnpm|bun|make|just|task ** db?reset|db?drop|db?wipe|db?nuke|db?fresh|reset?db|drop?db|*migrate?reset
      - db:push --force|--force-reset|--accept-data-loss
    unless: {traits: [scratch-database, dry-run]}
    message: This drops the project's database and all its data. Apply a forward migration instead.
    examples:
      ask: [npx prisma migrate reset -f, bin/rails db:drop, python manage.py flush, php artisan migrate:fresh]
      allow: [npx prisma migrate deploy, bin/rails db:migrate, python manage.py migrate]
