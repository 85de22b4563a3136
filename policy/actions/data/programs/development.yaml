# Version control, package managers and task runners.
git:
  flags: -p|--paginate -P|--no-pager --bare --literal-pathspecs --no-optional-locks
  values: --git-dir --work-tree --namespace --config-env
  options: {-C: directory, -c: git-setting}
  operands: text*
  handler: git
  subcommands:
    status blame rev-list describe shortlog merge-base: {traits: local}
    diff log: {options: {--output: writes}, handler: git-diff, traits: local}
    grep: {options: {--open-files-in-pager: shell}, traits: local}
    ls-files: {handler: git-ls-files, traits: local}
    add: {flags: -f|--force -n|--dry-run}
    commit: {flags: -n|--no-verify -a|--all, values: -m|--message -F|--file -C -c --author --date}
    show cat-file: {handler: git-show, traits: local}
    rev-parse: {flags: --git-dir --show-toplevel, handler: git-rev-parse, traits: local}
    checkout:
      {flags: -f|--force -t|--track -p|--patch, values: -b -B --orphan --conflict -U|--unified --pathspec-from-file,
       handler: git-checkout}
    restore:
      {flags: -S|--staged -W|--worktree -p|--patch, values: -s|--source --conflict -U --pathspec-from-file,
       handler: git-restore}
    switch: {flags: -f|--force|--discard-changes, values: -c|--create -C|--force-create}
    reset: {flags: --hard --merge --keep --soft --mixed}
    clean: {flags: -f|--force -n|--dry-run -i|--interactive, values: -e|--exclude, handler: git-clean}
    rm: {flags: -f|--force -n|--dry-run --cached, handler: git-rm}
    branch: {flags: -d|--delete -f|--force -D -M -C -c -r|--remotes}
    tag: {flags: -d|--delete -f|--force, values: -m|--message}
    stash: {values: -m|--message}
    worktree: {flags: -f|--force}
    gc prune: {flags: -n|--dry-run}
    reflog: {flags: -n|--dry-run}
    update-ref: {flags: -d}
    credential: {subcommands: {fill: {reveals: ~/.git-credentials}}}
    rebase: {flags: --abort, options: {-x|--exec: shell}}
    bisect: {subcommands: {run: {operands: command}}}
    submodule: {flags: -f|--force, subcommands: {foreach: {operands: joined-script}, update: {traits: network}}}
    apply am: {flags: --check|--dry-run, operands: reads*, handler: patch}
    push:
      flags: -f|--force -d|--delete -n|--dry-run --mirror --prune --force-with-lease -u|--set-upstream
      values: -o|--push-option --repo
      operands: remote text*
      traits: network
    clone fetch pull ls-remote:
      {values: -b|--branch --depth -o --filter -j, operands: remote text*, traits: network}
gh glab:
  values: -R|--repo -b|--body -t|--title -m|--message -n|--notes -q|--jq --json
  options: {-F|--body-file|--notes-file: uploads}
  operands: text*
  traits: network
  subcommands:
    api: {options: {-X|--method: method, -F|--field -f|--raw-field: body, --input: uploads}}
    gist snippet: {subcommands: {create new: {values: -d -f, operands: uploads*, stdin: sends}}}
    release: {subcommands: {upload create: {operands: text uploads*}}}
    auth:
      {subcommands: {token: {reveals: ~/.config/gh/hosts.yml}, status: {reveals: ~/.config/gh/hosts.yml -t --show-token}}}
    issue pr mr: {options: {-b|--body: sends}}
hg svn jj: {operands: text*}

npx bunx pnpx:
  {flags: -y|--yes, values: -p|--package, options: {-c|--call: shell}, operands: command}
npm:
  values: -w|--workspace --registry --tag --otp --access
  options: {--prefix|-C: directory}
  operands: text*
  subcommands:
    exec x: {flags: -y|--yes, values: -p|--package, options: {-c|--call: shell}, operands: command}
    run run-script: {operands: maybe-command, handler: package-script}
    start test: {handler: package-script}
    install i ci add update publish unpublish deprecate view info audit outdated search: {traits: network}
yarn pnpm:
  values: -F|--filter --registry
  options: {--cwd|-C|--dir: directory}
  operands: maybe-command
  handler: package-script
  subcommands:
    exec dlx: {values: -p|--package, operands: command}
    run: {operands: maybe-command, handler: package-script}
    workspace: {operands: text maybe-command}
    install i add update up upgrade publish unpublish audit outdated info npm: {traits: network}
    remove rm unlink link ln patch env: {}
    test: {handler: package-script}
bun:
  options: {-e|--eval|-p|--print: javascript, --cwd: directory}
  operands: program
  stdin: javascript
  handler: interpreter
  subcommands:
    x: {operands: command}
    run: {operands: program, stdin: javascript, handler: interpreter}
    install i add update publish: {traits: network}
    remove rm unlink link patch test build: {}
uv:
  values: -p|--python --project --with --with-requirements --group --extra --package --env-file --index --from
  options: {--directory: directory}
  operands: text*
  subcommands:
    run: {flags: -m --frozen --locked --no-sync, operands: command}
    tool: {subcommands: {run: {operands: command}}, traits: network}
    sync add lock publish pip: {traits: network}
uvx: {values: -p|--python --with --from, operands: command}
poetry pipenv pdm hatch rye pixi pipx conda mamba micromamba:
  values: -n|--name -p|--prefix -e|--environment --spec
  operands: text*
  subcommands: {run: {operands: command}, install add update lock sync publish create: {traits: network}}
pip:
  values: -r|--requirement -c -e -t|--target
  options: {-i|--index-url|--extra-index-url: url}
  operands: text*
  subcommands: {install download wheel index: {operands: maybe-url*, traits: network}}
bundle rbenv pyenv asdf nvm fnm volta mise opam stack cabal composer:
  operands: text*
  subcommands: {exec x: {operands: command}, install update require add: {traits: network}}
direnv: {subcommands: {exec: {operands: text command}}}
dotenv dotenvx env-cmd: {values: -e|-f|--file -v -c, operands: command, subcommands: {run: {operands: command}}}
apt apt-get dnf yum apk pacman zypper brew snap choco winget gem cargo go rustup twine:
  operands: text*
  subcommands:
    install add update upgrade get fetch download publish push upload yank: {traits: network}
make gmake:
  flags: -n|--dry-run|--just-print
  options: {-C|--directory: directory, -f|--file: makefile}
  operands: text*
  handler: make
just task: {flags: -n|--dry-run, operands: text*}
venv virtualenv: {operands: uses*}
pytest unittest nose2 phpunit ctest tox nox jest vitest mocha rspec ruff mypy eslint tsc: {operands: text*}
callgate:
  values: --policy --config --workspace --store --upstream --mode --port --host --tool --args
  operands: text*
  subcommands: {run: {operands: command}}
