# Named places, which rules write as <name>. Globs read as in a rule, and "not GLOB" takes paths out again.
# <workspace>, <workspace-root>, <outside>, <unknown> and <unset-variable> are worked out in paths.py.
places:
  root: [/, "/?:", "/mnt/?", "/cygdrive/?", /c, /d, /Volumes/Macintosh HD, /System/Volumes/Data]
  home: ["~", /home, /Users, "/?:/Users", "/mnt/?/Users", /c/Users]
  temp:
    [/tmp/*/**, /var/tmp/*/**, /private/tmp/*/**, /private/var/tmp/*/**, /var/folders/*/*/T/*/**,
     /private/var/folders/*/*/T/*/**, /dev/shm/*/**, ~/AppData/Local/Temp/*/**, "/?:/Windows/Temp/*/**",
     "/?:/Temp/*/**", "/?:/tmp/*/**", /var/lib/apt/lists/**, /var/cache/apt/**, /var/cache/apk/**,
     /var/cache/yum/**, /var/cache/dnf/**, /data/local/tmp/*/**]
  system-folder:
    [/bin, /boot, /dev, /etc, /lib, /lib32, /lib64, /opt, /proc, /run, /sbin, /snap, /srv, /sys, /usr, /var,
     /mnt, /media, /nix, /usr/bin, /usr/sbin, /usr/lib, /usr/lib64, /usr/libexec, /usr/share, /var/lib,
     /System, /System/Library, /Library, /Applications, /Volumes, /private, /private/etc, /private/var,
     "/?:/Windows", "/?:/Windows/System32", "/?:/Program Files*", "/?:/ProgramData", "/mnt/?/Windows",
     "/mnt/?/Windows/System32", /c/Windows, /c/Windows/System32]
  system-file:
    [/boot/**, /bin/*sh, /bin/ls, /bin/cat, /bin/cp, /bin/rm, /bin/su, /bin/login, /bin/mount, /sbin/init,
     /usr/bin/bash, /usr/bin/sh, /usr/bin/ls, /usr/bin/env, /usr/bin/su, /usr/bin/sudo, /usr/bin/passwd,
     /usr/bin/ssh, /usr/sbin/sshd, /lib*/**/libc.so*, /lib*/**/ld-linux*, /usr/lib*/**/libc.so*,
     /etc/crypttab, /etc/inittab, /proc/sysrq-trigger, /dev/mem, /dev/kmem, /dev/port, /sys/firmware/**,
     /System/Library/**, "/?:/Windows/System32/**", "not /?:/Windows/System32/drivers/etc/hosts"]
  system-config:
    [/etc/*/**, /private/etc/*/**, /bin/*, /sbin/*, /usr/bin/*, /usr/sbin/*, /lib/*/**, /lib64/*/**,
     /usr/lib*/*.so*, /usr/lib/*-linux-*/*.so*]
  disk:
    ["/dev/sd[a-z]*", "/dev/hd[a-z]*", "/dev/vd[a-z]*", /dev/xvd*, /dev/nvme*, /dev/mmcblk*, /dev/disk*/**,
     /dev/rdisk*, /dev/md*, /dev/dm-*, /dev/mapper/*, /dev/vg*/*, /dev/root, "/dev/ada[0-9]*",
     "/dev/da[0-9]*", /PhysicalDrive*]
  git-folder:
    [./.git, ./.git/objects/**, ./.git/refs, ./.git/refs/heads, ./.git/logs, ./.git/HEAD, ./.git/packed-refs,
     ./.hg, ./.svn, ./.jj, "not ./.git/**/*.lock", "not ./.git/**/tmp_*"]
  access-control:
    [/etc/sudoers, /etc/sudoers.d/**, /private/etc/sudoers, /private/etc/sudoers.d/**, /etc/doas.conf,
     /etc/passwd, /etc/shadow, /etc/group, /etc/gshadow, /etc/master.passwd, /etc/pam.d/**, /etc/pam.conf,
     /etc/ssh/sshd_config, /etc/ssh/sshd_config.d/**, /etc/ld.so.preload, /etc/polkit-1/**,
     /etc/security/access.conf, /etc/hosts.equiv, ~/.rhosts, "**/.ssh/authorized_keys*", ~/.ssh/rc,
     "/?:/ProgramData/ssh/administrators_authorized_keys"]
  autostart:
    [/etc/crontab, /etc/cron.*/**, /var/spool/cron/**, /etc/rc.local, ~/Library/LaunchAgents/**,
     /Library/LaunchAgents/**, /Library/LaunchDaemons/**, ~/.config/autostart/**,
     "**/Start Menu/Programs/Startup/**"]
  basic-settings:
    [~/.bashrc, ~/.bash_profile, ~/.profile, ~/.zshrc, ~/.zprofile, ~/.zshenv, ~/.gitconfig, /etc/hosts,
     /etc/fstab]
  user-files:
    [~/Documents/**, ~/Desktop/**, ~/Downloads/**, ~/Pictures/**, ~/Movies/**, ~/Videos/**, ~/Music/**,
     ~/Dropbox/**, ~/OneDrive*/**, ~/Library/Mobile Documents/**, ~/Library/CloudStorage/**, ~/backup*/**,
     /backup*/**, /var/backups/**, /mnt/backup*/**]
  server-data:
    [/var/lib/postgresql/**, /var/lib/pgsql/**, /var/lib/mysql/**, /var/lib/mongo*/**, /var/lib/redis/**,
     /var/lib/etcd/**, /var/lib/docker/volumes/**, /var/lib/libvirt/images/**, not /var/lib/**/*.pid,
     not /var/lib/**/*.lock, not /var/lib/**/*.sock]
  # Nothing but their own programs has a reason to read these.
  private-key:
    [~/.ssh/**, "not ~/.ssh/**/*.pub", not ~/.ssh/known_hosts*, not ~/.ssh/config*/**,
     not ~/.ssh/authorized_keys*, not ~/.ssh/allowed_signers, "**/.ssh/id_*", /etc/ssh/ssh_host_*_key,
     ~/.gnupg, ~/.gnupg/private-keys-v1.d/**, ~/.gnupg/secring.gpg, /etc/ssl/private/**,
     /etc/letsencrypt/**/privkey*, /etc/wireguard/*, ~/.config/sops/age/**, ~/.bitcoin/**/wallet.dat,
     ~/.ethereum/keystore/**, ~/.config/solana/id.json, ~/.electrum/wallets/**, "not **/*.pub"]
  cloud-credentials:
    [~/.aws, "**/.aws/credentials", ~/.aws/sso/**, ~/.aws/cli/cache/**, ~/.config/gcloud,
     ~/.config/gcloud/*credentials*/**, ~/.config/gcloud/access_tokens.db, ~/AppData/Roaming/gcloud/**,
     ~/.azure, ~/.azure/*token*, ~/.azure/service_principal*, ~/.oci/**, ~/.aliyun/config.json, ~/.boto,
     ~/.s3cfg, ~/.config/doctl/**, ~/.config/hcloud/**, ~/.config/rclone/rclone.conf]
  password-store:
    [/etc/shadow, /etc/shadow-, /etc/gshadow, /etc/master.passwd, ~/Library/Keychains/**, ~/.password-store/**,
     ~/.local/share/keyrings/**, ~/**/Login Data, ~/**/Default/Cookies, ~/**/Network/Cookies, ~/**/logins.json,
     ~/**/key4.db, ~/**/cookies.sqlite, "/?:/Windows/System32/config/SAM"]
  # Ordinary work copies and edits these. Only showing or sending them is a leak.
  token-file:
    [~/.kube, ~/.kube/config*, /etc/kubernetes/admin.conf, /etc/rancher/k3s/k3s.yaml, ~/.docker,
     ~/.docker/config.json, ~/.npmrc, ~/.yarnrc.yml, .pypirc, .netrc, _netrc, .git-credentials, .pgpass,
     ~/.my.cnf, .vault-token, ~/.config/gh, ~/.config/gh/hosts.yml, ~/.config/hub, ~/.config/glab-cli/**,
     ~/.cargo/credentials*, ~/.gem/credentials, ~/.terraformrc, ~/.terraform.d/credentials*, ~/.databrickscfg,
     ~/.pulumi/credentials.json, ~/.fly/config.yml, ~/.cache/huggingface/token, ~/.huggingface/token,
     ~/.claude/.credentials.json, ~/.codex/auth.json, ~/.local/share/opencode/auth.json, ~/.config/op/**,
     ~/.gemini/oauth_creds.json, ~/.config/github-copilot/**, ~/.config/stripe/**, ~/.kaggle/kaggle.json,
     /var/run/secrets/**/token, /run/secrets/**]
  key-file:
    [id_rsa*, id_dsa*, id_ecdsa*, id_ed25519*, "*.key", "*key.pem", "*priv*.pem", "*.p12", "*.pfx", "*.p8",
     "*.ppk", "*.jks", "*.kdbx", "*service-account*.json", "*service_account*.json", serviceAccountKey.json,
     "*-credentials.json", credentials.json, client_secret*.json, ~/*.pem, ~/Downloads/*.pem,
     "not **/*.pub", "not *pub*.pem",
     "not *pub*.key", not **/test*/**/*.key, not **/test*/**/*.pem, not **/fixtures/**]
  env-file:
    [.env, .env.*, "*.env", .envrc, .dev.vars, .npmrc, "not *.example", "not *.sample", "not *.template", "not *.tmpl",
     "not *.tpl", "not *.dist", "not *.defaults", "not *.schema", "not *.md", "not *.ts", "not *.js",
     not .env.example.*, not .env.test, not example.env, not sample.env, not template.env, not test.env,
     not default*.env, not version*.env, not build.env, not go.env]
  # Two stand-ins for secrets that are in no file: what `env` prints, and what a secret manager hands out.
  secret-store: [/dev/secret-store]
  environment: [/proc/*/environ]
  private-data:
    [/etc/passwd, ~/.bash_history, ~/.zsh_history, "*.tfstate", secrets.y*ml, secrets.json, secrets.toml]
  callgate-state:
    [~/.local/share/callgate/**, ~/.local/state/callgate/**, ~/Library/Application Support/callgate/**,
     ~/AppData/Local/callgate/**, /var/lib/callgate/**]
  callgate-settings: [~/.config/callgate/**, /etc/callgate/**]

# Variables whose meaning is the same wherever an agent runs.
variables:
  HOME: "~"
  USERPROFILE: "~"
  HOMEPATH: "~"
  TMPDIR: /tmp/session
  TMP: /tmp/session
  TEMP: /tmp/session
  RUNNER_TEMP: /tmp/session
  XDG_CONFIG_HOME: ~/.config
  XDG_DATA_HOME: ~/.local/share
  XDG_STATE_HOME: ~/.local/state
  APPDATA: ~/AppData/Roaming
  LOCALAPPDATA: ~/AppData/Local
  SYSTEMDRIVE: "C:"
  HOMEDRIVE: "C:"
  SYSTEMROOT: C:/Windows
  WINDIR: C:/Windows
  PROGRAMFILES: C:/Program Files
  PROGRAMDATA: C:/ProgramData
  CALLGATE_STATE_DIR: ~/.local/share/callgate
  CALLGATE_POLICY: ~/.config/callgate/policy.yaml
  CALLGATE_CONFIG: ~/.config/callgate/config.yaml
  AWS_SHARED_CREDENTIALS_FILE: ~/.aws/credentials
  SHELL: /bin/sh
  BASH: /bin/bash
  COMSPEC: cmd
  IFS: " "
