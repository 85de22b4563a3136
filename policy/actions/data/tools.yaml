# How a tool that the policy does not describe is recognised: by the words of its name together with the
# names and values of its arguments. Argument names are compared in lower case, without `_` and `-`.
words:
  # A tool with one of these only talks about its arguments.
  talk: explain describe suggest recommend lint validate format translate summarize summarise review classify
    lookup help docs documentation faq kb knowledge article articles snippet note notes memory remember todo
    ticket comment draft generate parse estimate preview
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
  # The graver verbs. A program that is in no table is stopped for one of these with `--force` or `--yes`.
  destroy: delete destroy drop purge wipe nuke obliterate terminate
  reset: reset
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
  folder: directory directories dir folder folders tree rmdir rmtree recursive rm path
  # The paths of these tools are not on the agent's machine.
  remote: github gitlab bitbucket drive gdrive dropbox onedrive sharepoint box notion confluence s3 http api
    request vault route cms
  resource: repository repo database databases db table tables collection bucket cluster namespace volume
    instance instances stack deployment dataset index server vm droplet project zone schema pod resource
    resources branch function disk snapshot backup
  # These are resources after a verb of `destroy`: `delete_service`, but not a booking's `remove_service`.
  maybe-resource: service app site worker environment release domain topic queue stream pool org organization vault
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
  nested: action operation params parameters arguments args input request options
