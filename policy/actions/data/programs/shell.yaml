# Shell builtins, shells, interpreters and wrappers.
cd chdir pushd popd: {flags: /d, operands: target, handler: cd, traits: inert}
pwd: {handler: pwd, traits: inert}
export local declare readonly typeset: {handler: declare, traits: inert}
unset: {handler: unset, traits: inert}
set: {handler: set, traits: inert}
shift: {handler: shift, traits: inert}
read: {values: -p -d -n -N -t -u, handler: read, traits: inert}
alias: {handler: alias, traits: inert}
echo print: {handler: echo, traits: local}
printf: {handler: printf, traits: local}
printenv: {handler: environment, traits: local}
mktemp: {handler: mktemp, traits: local}
dirname: {operands: text*, handler: dirname, traits: local}
basename: {handler: basename, traits: local}
which type whereis realpath readlink cygpath wslpath: {operands: text*, prints: names, traits: local}
ps pgrep pidof lsof: {operands: text*, prints: processes, traits: local}
": true false test [ exit return break continue wait sleep shopt umask ulimit hash let":
  {operands: text*, prints: nothing, traits: inert}
date seq expr id whoami uname hostname uptime nproc free yes tput clear man:
  {operands: text*, prints: nothing, traits: local}
kill pkill killall: {values: -s|--signal -u|-U|--user|--euid|--uid, operands: text*, prints: nothing}
trap: {operands: shell text*, traits: inert}
eval: {operands: joined-script, handler: eval}
source .: {operands: program, handler: source}

sh bash zsh dash ksh ash mksh fish csh tcsh rbash:
  flags: -c|--command -s -n
  values: -o -O
  options: {--rcfile|--init-file: startup}
  operands: program
  handler: shell
python pypy py ipython:
  values: -W -X --check-hash-based-pycs
  options: {-c: python, -m: module}
  operands: program
  stdin: python
  handler: interpreter
node tsx ts-node zx:
  flags: -p|--print
  values: -r|--require --import --loader --input-type --env-file -C|--conditions
  options: {-e|--eval|-p|--print|-pe: javascript}
  operands: program
  stdin: javascript
  handler: interpreter
deno:
  subcommands:
    eval: {operands: javascript text*}
    run: {operands: program, stdin: javascript, handler: interpreter}
perl:
  flags: -p -n -i
  values: -I -M
  options: {-e|-E: perl}
  operands: program
  stdin: perl
  handler: interpreter
ruby:
  {flags: -p -n -i, values: -I -r -C, options: {-e: ruby}, operands: program, stdin: ruby, handler: interpreter}
php: {values: -d -c -S -t, options: {-r: php}, operands: program, stdin: php, handler: interpreter}
lua luajit rscript julia osascript groovy elixir tclsh:
  {options: {-e|--eval: other}, operands: program, stdin: other, handler: interpreter}
expect: {options: {-c: other}, operands: program, stdin: other, handler: interpreter}

sudo doas pkexec run0 gsudo:
  flags: -E -H -n -S -i -s -k -b
  values: -u|--user -g|--group -p|--prompt -C -h|--host -r -t -T -U
  options: {-D|--chdir: directory}
  operands: command
  handler: su
su sg: {values: -s|--shell -g, options: {-c|--command: shell}, operands: text*, handler: su}
runuser: {values: -u -l, options: {-c|--command: shell}, operands: command, handler: su}
env:
  flags: -i|--ignore-environment -0
  values: -u|--unset -P
  options: {-C|--chdir: directory, -S|--split-string: split}
  operands: command
  handler: env
command: {flags: -p -v -V, operands: command, handler: command}
builtin nohup setsid busybox toybox unbuffer chronic noglob nocorrect fakeroot eatmydata torsocks winpty:
  {operands: command}
cross-env shx catchsegv dbus-run-session valgrind tini dumb-init arch xcrun rlwrap ssh-agent: {operands: command}
exec: {values: -a, operands: command}
time: {values: -f|--format -o|--output, operands: command}
nice ionice: {values: -n|--adjustment -c|--class, operands: command}
timeout gtimeout: {values: -s|--signal -k|--kill-after, operands: text command}
stdbuf: {values: -i -o -e, operands: command}
caffeinate: {values: -t -w, operands: command}
taskset chrt chroot gosu su-exec setarch faketime setuidgid: {operands: text command}
flock: {values: -w|--timeout -E, options: {-c|--command: shell}, operands: text command}
strace ltrace: {values: -o -e -p -s -u -E, operands: command}
nsenter unshare firejail systemd-run proxychains proxychains4 xvfb-run numactl prlimit retry:
  {values: -t|--target -f -s|--server-args -n -p|--property -u|--unit, operands: command}
sshpass: {values: -p -f -d, operands: command}
watch: {values: -n|--interval, operands: joined-script, handler: watch}
script: {options: {-c|--command: shell}, operands: text command}
entr: {operands: command}
hyperfine concurrently: {values: -w|--warmup -r|--runs -n|--names -c, operands: shell*}
nix-shell: {values: -p -I -A, options: {--run --command: shell}}
nix: {options: {-c|--command: command}}
wsl: {values: -d|--distribution -u|--user, options: {--cd: directory, -e|--exec: command}, operands: command}
tmux:
  values: -L -S -t -s -n -c -x -y
  subcommands:
    send-keys send: {operands: typed*}
    new new-session new-window neww split-window splitw run-shell run: {operands: joined-script}
screen: {values: -S -p -X -c, operands: command}
crontab: {values: -u, operands: reads, handler: schedule}
at batch: {options: {-f: reads}, operands: text*, handler: schedule}
xargs gxargs:
  flags: -0|--null -i|--replace -r -t -p
  values: -n|--max-args -P|--max-procs -L -s|--max-chars -d|--delimiter -E -R -S --process-slot-var
  options: {-I -J: placeholder, -a|--arg-file: reads}
  operands: command
  handler: xargs
  traits: wrapper
parallel:
  values: -j|--jobs|-P -n|--max-args -N -L -d|--delimiter -S|--sshlogin -a --nice --header --env --colsep --timeout
    --delay --retries --joblog --halt --results --tagstring --workdir
  operands: command
  handler: parallel
  traits: wrapper
