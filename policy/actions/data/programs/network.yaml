# Programs that talk to other machines.
curl curlie:
  flags: -O|--remote-name -s -S -L -f -k -v -i -I
  values: -w|--write-out -m|--max-time --connect-timeout --retry --retry-delay --retry-max-time --proto -r|--range
    -C --max-redirs --limit-rate --noproxy --unix-socket --interface --aws-sigv4 -z -Y -y
  options:
    -o|--output -D|--dump-header -c|--cookie-jar: writes
    --output-dir: folder
    -d|--data|--data-binary|--data-ascii|--data-urlencode|--json -F|--form --url-query: body
    --data-raw --form-string -A|--user-agent -e|--referer: sends
    -H|--header -u|--user -b|--cookie --oauth2-bearer: login
    -T|--upload-file: uploads
    -X|--request: method
    --url: url
    -x|--proxy|--socks5|--socks5-hostname: host
    --resolve --connect-to: rerouted
    -K|--config -E|--cert --key --cacert --netrc-file: uses
  operands: url*
  prints: downloaded
  handler: download
  traits: network
wget:
  flags: -q --spider
  values: -t|--tries -T|--timeout -U|--user-agent -o -w|--wait -e -A -R -l --progress
  options:
    -O|--output-document: writes
    -P|--directory-prefix: folder
    --post-file --body-file -i|--input-file: uploads
    --post-data --body-data: sends
    --header --user --password: login
    --method: method
  operands: url*
  prints: downloaded
  handler: download
  traits: network
http https xh xhs:
  {options: {-a|--auth: login, -o|--output: writes}, operands: text*, stdin: sends, handler: httpie, traits: network}
aria2c axel lynx w3m links fetch lwp-request websocat wscat grpcurl:
  {options: {-o|--out: writes}, operands: url*, stdin: sends, prints: downloaded, traits: network}
nc ncat netcat nc.traditional nc.openbsd telnet:
  flags: -l|--listen
  values: -w -p -i -s -q -x -X -e|-c|--exec|--sh-exec
  operands: host text*
  stdin: sends
  handler: netcat
  traits: network
socat: {operands: text*, handler: socat}
ssh autossh mosh:
  values: -p -l -o -L -R -D -W -b -c -E -e -m -O -S
  options: {-i -F: uses, -J: host}
  operands: host joined-script
  stdin: sends
  handler: ssh
  traits: network
scp: {flags: -r|--recursive, values: -P -o -c -l -J, options: {-i -F: uses}, operands: source*, handler: copy}
rsync:
  flags: -n|--dry-run --delete|--del|--delete-before|--delete-after|--delete-during|--delete-excluded
    --remove-source-files
  values: -e|--rsh --exclude --include --exclude-from --files-from -f|--filter --rsync-path --chmod --chown
  operands: source*
  handler: copy
rclone:
  flags: -n|--dry-run
  subcommands:
    copy copyto sync move: {operands: source*, handler: copy}
    rcat: {stdin: sends, traits: network}
  operands: text*
  traits: network
sftp ftp lftp tftp: {values: -P -o -b -u, options: {-i: uses}, operands: host text*, stdin: sends, traits: network}
ssh-copy-id ssh-keyscan: {values: -p -t -o, options: {-i: uses}, operands: host*, traits: network}
ping ping6 traceroute mtr dig nslookup host whois nmap:
  {values: -c -W -t -p -i, operands: url*, traits: network}
mail mailx mutt sendmail msmtp swaks:
  {values: -s, options: {-a|-A|--attach: uploads}, operands: text*, stdin: sends, traits: network}
pastebinit wgetpaste gist ffsend croc wormhole: {operands: uploads*, stdin: sends, traits: network}
ngrok cloudflared: {operands: text*, traits: network}
