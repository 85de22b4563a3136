# Programs that work on files and text.
rm grm srm:
  {flags: -r|-R|--recursive -f|--force -d|--dir, operands: deletes*, prints: nothing, traits: local}
unlink rmdir: {operands: deletes*, prints: nothing, traits: local}
rimraf del-cli trash trash-put: {operands: deletes*, prints: nothing, traits: local recursive}
shred wipe: {values: -n|--iterations -s|--size, operands: deletes*, prints: nothing, traits: local}
truncate: {values: -s|--size -r|--reference, operands: writes*, prints: nothing, traits: local empties}
gio: {subcommands: {trash remove: {operands: deletes*, traits: local recursive}}}
touch mkdir mkfifo: {values: -m|--mode -d|--date -t -r, operands: edits*, prints: nothing, traits: local}
chmod chown chgrp chattr setfacl:
  {flags: -R|--recursive, operands: text edits*, instead: -r -w -x --reference, prints: nothing, traits: local}
cp gcp ditto:
  flags: -r|-R|--recursive -f|--force
  options: {-t|--target-directory: folder}
  operands: source*
  handler: copy
  traits: local
install:
  values: -m|--mode -o|--owner -g|--group
  options: {-t|--target-directory: folder}
  operands: source*
  handler: copy
  traits: local
mv gmv:
  {flags: -f|--force, options: {-t|--target-directory: folder}, operands: source*, handler: move, traits: local}
ln: {options: {-t|--target-directory: folder}, operands: source*, handler: link, traits: local}
tee sponge: {flags: -a|--append, handler: tee, traits: local}
dd dcfldd: {handler: dd, traits: local}
tar gtar bsdtar:
  flags: -c|--create -r|--append -x|--extract -O|--to-stdout --remove-files
  values: --exclude -X -T|--files-from --transform --strip-components -I
  options: {-f|--file: archive, -C|--directory: folder}
  handler: tar
  traits: local
zip: {flags: -m|--move, values: -x -P -i, operands: writes reads*, prints: nothing, handler: zip, traits: local}
7z 7za: {subcommands: {a: {operands: writes reads*}}, traits: local}
unzip: {options: {-d: edits}, operands: reads text*, prints: nothing, traits: local}
ls ll exa eza: {values: -I|--ignore -w, operands: uses*, handler: ls, traits: local}
tree du df stat file: {values: -L -I -P -c, operands: uses*, prints: nothing, traits: local}
find gfind: {style: long, handler: find, traits: local}
fd fdfind:
  values: -e|--extension -t|--type -E|--exclude -d|--max-depth
  options: {-x|--exec -X|--exec-batch: command}
  handler: fd
  traits: local
wc cmp cksum: {operands: uses*, prints: nothing, traits: local}
sha256sum sha512sum sha1sum md5sum shasum b2sum md5:
  {flags: -c|--check, values: -a, operands: uses*, handler: verify, traits: local}
cosign minisign slsa-verifier gpgv: {operands: text*, handler: verify}

cat bat batcat less more most pv: {operands: reads*, prints: input, traits: local}
head tail: {values: -n|--lines -c|--bytes, operands: reads*, prints: selection, traits: local}
sort shuf:
  {values: -k|--key -t|--field-separator -n, options: {-o|--output: writes}, operands: reads*, prints: input,
   traits: local}
nl tac strings od hexdump hd fold fmt expand column paste comm join diff sdiff colordiff pr iconv envsubst:
  {operands: reads*, traits: local}
zcat bzcat xzcat: {operands: reads*, traits: local}
gzip gunzip bzip2 bunzip2 xz unxz zstd: {operands: reads*}
uniq: {values: -f -s -w, operands: reads writes, prints: input, traits: local}
cut:
  {values: -d|--delimiter -f|--fields -c -b, operands: reads*, quiet: -f=1, prints: rewrite, traits: local}
tr: {operands: text*, prints: rewrite, traits: local}
rev uudecode: {operands: reads*, prints: decoded, traits: local}
base64 base32 basenc gbase64:
  flags: -d|-D|--decode
  values: -w|--wrap
  options: {-i|--input: reads, -o|--output: writes}
  operands: reads*
  handler: base64
  traits: local
xxd: {style: long, values: -l -s -c -g, operands: reads writes, prints: decoded, traits: local}
grep egrep fgrep zgrep:
  flags: -r|-R|--recursive -q|--quiet -c|--count -l|--files-with-matches -L -o|--only-matching -n -i -E
    -v|--invert-match
  values: -e|--regexp -A -B -C|--context -m|--max-count --exclude --exclude-dir
  options: {-f|--file: reads, --include: glob}
  operands: text reads*
  instead: -e -f
  quiet: -q -c -l -L
  prints: selection
  handler: grep
  traits: local
rg ag ack:
  flags: -q|--quiet -c|--count -l|--files-with-matches -o|--only-matching --files -v|--invert-match
  values: -e|--regexp -A -B -C|--context -m|--max-count -t|--type -T -r|--replace --max-depth
  options: {-f|--file: reads, --pre: shell, -g|--glob: glob}
  operands: text reads*
  instead: -e -f --files
  quiet: -q -c -l --files
  prints: selection
  handler: grep
  traits: local searches
sed gsed:
  flags: -i|--in-place -n -E
  options: {-e|--expression: expression, -f|--file: uses}
  operands: expression reads*
  instead: -e -f
  handler: sed
  traits: local
awk gawk mawk nawk:
  values: -F -v -i
  options: {-e|--source: expression, -f|--file: uses}
  operands: expression reads*
  instead: -e -f
  handler: awk
  traits: local
jq gojq: {flags: -r -e -c -n -s, operands: text reads*, prints: rewrite, traits: local}
yq:
  flags: -i|--inplace|--in-place
  values: -o -p
  operands: expression reads*
  handler: sed
  traits: local
  subcommands: {e eval: {operands: expression reads*, handler: sed, traits: local}}
vi vim nvim nano emacs ed ex sudoedit: {values: -c, operands: edits*, prints: nothing}
code open xdg-open: {operands: guess-use*, prints: nothing}
patch apply_patch applypatch:
  {values: -p -d, options: {-i|--input: reads}, operands: text*, handler: patch, traits: local}

openssl:
  style: long
  options: {-in: reads, -out -keyout: writes, -key -inkey -CAkey -signkey -sign: uses}
  subcommands:
    enc base64 aes-256-cbc: {quiet: -out, prints: decoded, traits: local}
    rsa ec pkey pkcs8 pkcs12: {quiet: -out -pubout -noout, traits: local}
    s_client: {options: {-connect: host}, stdin: sends, prints: downloaded}
  prints: nothing
gpg gpg2: {flags: --verify, values: -r|--recipient -u -o|--output, operands: guess*, handler: verify}
ssh-keygen: {values: -t -b -C -N -P -R -F -m, options: {-f: uses}, operands: text*, stdin: answers, prints: nothing}
ssh-add keychain: {operands: uses*, prints: nothing}
age: {options: {-i|--identity: uses, -o|--output: writes}, values: -r, operands: uses*}
sops:
  options: {--output: writes}
  operands: uses*
  quiet: --output -i --in-place
  reveals: /dev/secret-store -d --decrypt
  subcommands: {decrypt: {quiet: --output -i --in-place, reveals: /dev/secret-store}}
bw lpass pass gopass: {operands: text*, subcommands: {get list show export: {reveals: /dev/secret-store}}}

mkfs mke2fs mkswap mkdosfs mkntfs newfs newfs_apfs newfs_hfs blkdiscard:
  {values: -t|--type -L -n -b, operands: writes*, prints: nothing}
wipefs: {flags: -a|--all -n|--no-act|--dry-run, values: -o|--offset, operands: uses*, prints: nothing}
fdisk sfdisk gdisk cfdisk sgdisk parted: {flags: -l|--list, operands: uses text*, prints: nothing}
mount umount: {values: -t -o, operands: uses*, prints: nothing}
systemctl service launchctl diskutil zfs zpool cryptsetup: {operands: text*}
