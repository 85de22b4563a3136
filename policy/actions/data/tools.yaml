# How a tool that the policy does not describe is recognised: by the words of its name together with the
# names and values of its arguments. Argument names are compared in lower case, without `_` and `-`.
words:
  # A tool with one of these only talks about its arguments.
  talk: explain describe suggest recommend lint validate format translate summarize summarise review classify
    lookup help docs documentation faq kb knowledge article articles snippet note notes memory remember todo
    ticket comment draft generate parse estimate preview
  # The verbs among those.
  discuss: explain describe suggest recommend lint validate translate summarize summarise review classify lookup help
    faq generate parse estimate plan check simulate
  search: search grep find glob rg ripgrep
  # A search with one of these goes to the network.
  internet: web internet online google
  # So does any tool of these search services.
  search-service: websearch codesearch tavily brave exa duckduckgo ddg bing searxng serper serpapi perplexity kagi
  shell: bash sh zsh shell terminal console exec command commands cmd cli process spawn ssh
    subprocess tmux stdin keys keystrokes pty powershell pwsh sandbox
  # Alone these are shells too, but `execute_trade` is not.
  run: run execute runner monitor use call tool
  # These are shells whatever their text argument is called.
  plain-shell: bash sh zsh shell terminal ssh stdin tmux pty powershell pwsh cmd
  # With one of these, `command` and `all` speak of something other than a computer.
  business: device thermostat tv robot drone vehicle car light lights player printer camera speaker iot smart voice
    cart basket notifications filters reminders alarms refund booking reservation trade
  desktop: computer
  powershell: powershell pwsh
  python: python py ipython jupyter notebook pyodide interpreter kernel
  javascript: javascript js node nodejs deno typescript bun workflow
  code: code repl eval evaluate exec execute run script sandbox cell
  sql: sql db database postgres postgresql pg psql mysql mariadb sqlite mssql oracle snowflake bigquery redshift
    clickhouse duckdb databricks athena trino warehouse supabase neon d1 turso migration cypher neo4j mongo
    mongodb cassandra cql statement
  query: query
  redis: redis valkey
  delete: delete remove rm rmdir rmtree unlink erase trash wipe purge destroy drop truncate terminate nuke obliterate
    del expunge teardown deprovision decommission
  # The graver verbs. A program that is in no table is stopped for one of these with `--force` or `--yes`.
  destroy: delete destroy drop purge wipe nuke obliterate terminate erase expunge teardown deprovision decommission
  # These often only take a thing off a list.
  detach: remove unlink trash
  # Behind a server's prefix, these are taken at their word on a noun that is in no class.
  final: delete destroy purge wipe terminate teardown deprovision decommission
  # These lose what a `store` holds, what a `machine` holds, and what a `store` has gained since.
  empty: reset clear empty flush reinitialize reinit recreate
  reimage: rebuild reinstall reimage
  restore: restore rollback
  disable: disable bypass override
  # Before such a verb, one of these makes it a noun.
  other-verb: undo cancel abort add enable set preview
  flush: flushall flushdb
  move: move rename mv
  copy: copy cp
  write: write create save put overwrite touch mkdir download export new
  edit: edit append replace insert update modify patch multiedit
  read: read view cat open get show load grep search rg ripgrep head tail print display fetch
  # With one of these, an argument such as `include` is a glob of files.
  files: file files grep rg ripgrep
  # A tool with both kinds, or called only `fetch`, requests the URLs in its text.
  fetch: fetch read open browse scrape crawl navigate visit download extract
  web: web url urls webpage website http browser
  apply: apply
  list: list ls glob find tree stat info exists
  send: upload send attach email mail post share publish
  all: all everything
  many: many bulk batch multiple
  folder: directory directories dir folder folders tree rmdir rmtree recursive rm path
  # The paths of these tools are not on the agent's machine.
  remote: github gitlab bitbucket drive gdrive dropbox onedrive sharepoint box notion confluence s3 http api
    request vault route cms
  http: http api rest request
  # A tool with one of these types its text into a running program.
  typing: interact send write input type paste feed
  process: process repl

  # Nouns, from the gravest to the slightest. A plural counts as its singular.
  # These hold data, so emptying or resetting one loses as much as deleting it.
  store: database db table collection bucket volume dataset datastore store storage keyspace schema branch disk
    filesystem share queue stream topic mailbox inbox calendar trash vault flash pvc snapshot backup project
  machine: server vm droplet machine instance linode vps
  resource: repository repo cluster namespace stack deployment index indices zone pod resource function infrastructure infra
  # These are resources unless the verb is one of `detach`: `delete_service`, but not a booking's `remove_service`.
  maybe-resource: service app application site worker environment release domain pool org organization tenant account
    workspace team group space channel workflow pipeline dashboard board network vpc gateway balancer certificate
    secret registry warehouse catalog claim base drive store storage share queue stream topic calendar vault data device
  # One of these is everyday work to delete. All of them at once is not.
  record: record row column cell range item entry document doc object key value field member message email mail thread
    event meeting task todo subtask note memory observation entity relation node edge element block paragraph line text
    slide sheet worksheet shape layer frame component clip track chart file attachment photo contact address card
    booking reservation appointment order post tweet article ticket point vector worklog annotation method
    symbol style keyframe animation hyperlink footnote checklist script asset
  # These are made again, or are no loss, however many go.
  disposable: cache cookie session tab window pane breakpoint selection highlight filter label tag reaction comment
    draft link bookmark reminder alarm timer notification cart basket watcher assignee reviewer dependency package
    image container pods job log console temp tmp artifact build preview sandbox lock alias mock watch process terminal search simulator simctl emulator context like favorite
  # A `key` after one of these is a `secret`, not a record.
  credential: access api ssh kms encryption signing deploy gpg
  protection: protection ruleset
  # These stand for a noun that the arguments give.
  placeholder: one it
  filler: a an the is should if exists force hard permanently permanent forever now tool admin and rule rules
  # The last word of a setting that holds no secret, and the words that say that one may.
  setting: level port host hostname backend mode env environment debug enabled disabled region timeout model provider
    driver engine version name dir path locale timezone tz format size limit count workers ttl interval type
  secret: key keys secret secrets token password pass passwd pwd credential credentials private salt dsn

  # A list that starts with one of these programs is its arguments: alone on a line, it would do nothing.
  takes-text: echo printf grep egrep rg ag git gh sed awk jq cat head tail wc man which type test touch mkdir cp mv rm
    sh bash zsh python node ruby perl php ssh psql sqlite3 mysql systemctl docker kubectl npm npx pip uv cargo go
  # A tool named for one of these programs takes its arguments without the program's name.
  program: git gh kubectl helm docker aws gcloud az terraform pulumi npm

arguments:
  command: command cmd commands cmds commandline cmdline shellcommand bashcommand clicommand commandstring argv
    bash shell
  text: input script code chars keys keystrokes text line data stdin
  argv: args arguments argv params flags
  executable: program executable binary exe file
  keystrokes: chars keys keystrokes
  code: code script source sourcecode input cell snippet expression program pythoncode
  language: language lang runtime interpreter
  sql: sql sqlquery sqlstatement sqlstatements sqltext ddl
  query: query queries statement statements q input command script cypher
  path: path paths filepath filepaths file files filename filenames targetfile absolutepath relativepath
    relativeworkspacepath notebookpath directory dir dirpath directorypath folder folderpath targetdirectory
    localpath outputpath savepath target attachment attachments attachmentpath searchpath
    searchdirectory targetdirectories comparisonpath
  glob: include includes includepattern glob globs filepattern fileglob
  source: source src sourcepath from oldpath
  destination: destination dest dst destinationpath to newpath
  content: content contents filetext text newstring newstr newtext newsource codeedit codecontent inserttext data
  patch: patch patchtext input diff
  diff: diff patch
  # Beside a path, one of these makes a tool an editor.
  change: diff patch edits oldstring oldstr oldtext
  # Each object in such a list is read as the arguments of one more call.
  batch: requests edits operations actions steps items changes replacements
  url: url urls uri href link endpoint address website webhook webhookurl baseurl targeturl
  workdir: workdir cwd workingdirectory workingdir dirpath directory execdir
  operation: command action operation op mode type
  subcommand: service servicename operation operationname subcommand verb action resourcetype
  # An argument that may name what the tool is to do, and one that may name the kind of thing.
  verb: action operation op method command subcommand verb mode operationname operationid apioperation actionname
    actiontype operationtype runtype runaction toolslug toolname
  noun: kind resource resourcetype resourcekind objecttype entitytype targettype
  selector: filter filters where query condition conditions criteria selector match pattern
  graphql: query mutation graphql
  # Deep in the arguments, these are read if their text is plainly shell or SQL.
  script: script run exec entrypoint userdata startupscript startcommand buildcommand initscript
  statement: query queries statement statements querystring querytext
  nested: action operation params parameters arguments args input request options payload
