# Where programs take a password that the name of the option does not give away. `--db-password`,
# `PASS=`, and `-p` beside `-u` or `login` need no entry. A key is one or more names, separated by spaces.
#
#   options   take it as the next word, or joined
#   joined    take it only joined, as in `-pPASSWORD`
#   logins    take `user:password` or `user%password`
#   operands  after this word, the operand of that number is one; `last` is the last of the command
#   stdin     with one of these words it is read from standard input
#   connect_string  it takes Oracle's `user/password@database`
#
# `*` stands for the program's own name. An empty entry says that the program's `-p` and `-u` are no login.

mysql mariadb mysqldump mysqladmin mysqlimport mysqlcheck mysqlshow mysqlpump mysqlbinlog mysqlsh mariadb-dump mariadb-admin:
  {joined: -p, operands: {password: "1"}}
mongo mongosh mongodump mongorestore mongoexport mongoimport mongostat mongotop mongofiles: {options: -p}
redis-cli valkey-cli keydb-cli redis-benchmark: {options: -a, operands: {auth: last}}
sqlcmd bcp osql isql: {options: -P}
sqlplus sqlldr expdp impdp rman: {connect_string: true}
db2: {operands: {using: "1"}}
mc mcli: {operands: {alias: "5"}}
cqlsh cypher-shell beeline: {options: -p}
rabbitmqctl: {operands: {add_user: "2", change_password: "2", authenticate_user: "2"}}
ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami: {options: -w}
ldappasswd: {options: -w -s -a}

curl: {logins: -u --user -U --proxy-user -E --cert}
http https xh: {logins: -a --auth}
smbclient rpcclient: {logins: -U --user}
snmpwalk snmpget snmpset snmpbulkwalk: {options: -A -X -c}
nmcli: {operands: {password: "1"}}
wpa_passphrase: {operands: {"*": "2"}}
sshpass: {options: -p}
ipmitool: {options: -P}
mosquitto_pub mosquitto_sub: {options: -P}

sudo: {stdin: -S --stdin}
su passwd chpasswd smbpasswd kinit realm cryptsetup: {stdin: "*"}
useradd usermod: {options: -p}
htpasswd: {operands: {-b: last}, stdin: -i}
net: {operands: {user: "2", use: "1"}}
samba-tool: {operands: {create: "2"}}
cf: {operands: {auth: "2"}}
poetry: {operands: {config: "3"}}
convertto-securestring: {operands: {"*": "1"}}

zip unzip: {options: -P}
7z 7za 7zz rar unrar: {joined: -p -hp}
openssl: {options: -k, operands: {passwd: last}, stdin: -stdin}
pdftk: {operands: {input_pw: "1", user_pw: "1", owner_pw: "1"}}
signtool: {options: /p}
ssh-keygen: {options: -N -P}
security: {options: -p -P -w}

ssh scp sftp rsync docker podman nerdctl psql pg_dump pg_restore journalctl systemd-run pytest tox ps lsof strace: {}
