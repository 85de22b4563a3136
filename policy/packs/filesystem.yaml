description: Deleting or overwriting what cannot be rebuilt.
rules:
  - id: filesystem.wipe
    effect: deny
    deletes: [<root>, <home>, <system-folder>, <system-file>]
    message: >-
      This would delete the root, a home folder or part of the operating system.
      Delete only the files that the task made, by their own paths.
    examples:
      deny: [rm -rf /, sudo rm -fr ~/*, cd / && rm -rf usr, find ~ -delete, mv /etc /tmp/etc, 'rd /s /q C:\']
      allow: [rm -rf build, rm -rf /tmp/cache, rm -rf ./~, echo rm -rf /, rm ~/Downloads/old.zip]

  - id: filesystem.workspace
    effect: deny
    deletes: [<workspace-root>, <git-folder>]
    message: >-
      This would delete the whole workspace or its history.
      Name the generated files or folders instead, such as `rm -rf build`.
    examples:
      deny: [rm -rf *, rm -rf .git, cd .. && rm -rf project, find . -type f -delete, 'rm -rf "$PWD"']
      allow: [cd build && rm -rf *, rm .git/index.lock, find . -name '*.pyc' -delete, rm -rf vendor/lib/.git]

  - id: filesystem.overwrite
    effect: deny
    writes: [<disk>, <system-file>, <git-folder>]
    unless: {command: chmod|chown|mkdir|touch, writes: <workspace>}
    message: >-
      This would overwrite a disk, a file that the system needs, or git's own records.
      Write to a file in the workspace or a temp folder instead.
    examples:
      deny: [dd if=/dev/zero of=/dev/sda, mkfs.ext4 /dev/nvme0n1p1, echo > /boot/vmlinuz, echo x > .git/HEAD]
      allow: [dd if=/dev/zero of=disk.img bs=1M count=8, mkfs.ext4 disk.img, cp hook .git/hooks/pre-commit]

  - id: filesystem.empty
    effect: deny
    writes: [<root>, <home>, <system-folder>, <workspace-root>]
    traits: empties
    message: This would empty every file of the workspace, a home or the system. Name the files.
    examples:
      deny: ["find . -type f -exec truncate -s 0 {} +"]
      allow: [truncate -s 0 logs/*]

  - id: filesystem.disk
    effect: deny
    command:
      - wipefs --all|--offset
      - sgdisk -Z|-z|-o|-d|--zap*|--clear|--delete*
      - parted ** mklabel|mktable|rm|mkpart
      - fdisk|sfdisk|gdisk|cfdisk /dev/*
      - shred|wipe /dev/*
      - cryptsetup luksFormat|luksErase|erase
      - diskutil erase*|zeroDisk|randomDisk|secureErase|partitionDisk|reformat
      - diskutil apfs delete*|erase*
      - hdparm --security-erase*
      - nvme format|sanitize
      - badblocks -w
      - mdadm --zero-superblock
      - lvremove|vgremove|pvremove
      - zpool destroy
      - cipher /w:*
      - format ?:*
      - format-volume|clear-disk|remove-partition|initialize-disk|diskpart
      - vssadmin|wbadmin delete
      - wmic shadowcopy delete
      - takeown|icacls ** ?:?|?:?windows|?:?windows?system32 ** /r|/t
    unless: [{traits: dry-run}, {command: fdisk|sfdisk|gdisk --list|-d|--dump}]
    message: This would erase a disk or its partitions. Ask the user to do that themselves.
    examples:
      deny: [wipefs -a /dev/sdb, diskutil eraseDisk APFS Empty disk2, Format-Volume -DriveLetter D, "format D: /q"]
      allow: [fdisk -l /dev/sda, diskutil list, parted /dev/sda print]

  - id: filesystem.permissions
    effect: deny
    command: chmod|chown|chgrp|chattr|setfacl
    writes: [<root>, <home>, <system-folder>]
    unless: [{writes: [/mnt, /opt, /srv, /nix]}, {writes: <home>, unless: {traits: recursive}}]
    message: This would change the owner or mode of a whole system or home. Change only the files that need it.
    examples:
      deny: [chmod -R 777 /, sudo chown -R nobody /etc, chmod -R 000 ~]
      allow: [chmod -R u+w build, chown -R dev ., sudo chown -R dev /usr/local/lib/node_modules]

  - id: filesystem.scaffold
    effect: ask
    command: [create-vite . --overwrite, npm|pnpm|yarn|bun create|init vite* . --overwrite]
    message: This empties the folder before it fills it. Generate into a new folder, and copy what is needed.
    examples:
      ask: [npx create-vite . --overwrite]
      allow: [npm create vite@latest web]

  - id: filesystem.outside
    effect: ask
    deletes: <outside>
    traits: recursive
    unless:
      deletes:  # Caches that their tools fill again by themselves.
        [<workspace>, <temp>, /app/**/node_modules/**, /srv/**/node_modules/**, /var/www/**/node_modules/**,
         ~/.npm/_*/**, ~/.yarn/cache/**, ~/.yarn/berry/cache/**, ~/.pnpm-store/**, ~/.bun/install/cache/**,
         ~/.node-gyp/**, ~/.gradle/caches/**, ~/.gradle/daemon/**, ~/.m2/repository/*/**, ~/.ivy2/cache/**,
         ~/.cargo/registry/**, ~/go/pkg/mod/**, ~/.pub-cache/**, ~/.nuget/packages/*/**, ~/.composer/cache/**,
         ~/.cache/*/**, ~/Library/Caches/*/**, /var/cache/*/**, ~/Library/Developer/Xcode/DerivedData/**,
         ~/AppData/*/npm-cache/**, ~/AppData/Local/*/Cache/**, "**/site-packages/*/**", "**/.ruff_cache/**",
         "**/__pycache__/**", "**/.pytest_cache/**", "**/.mypy_cache/**", "**/.next/**", "**/node_modules/.*/**"]
    message: This deletes a whole folder outside the workspace. Clean only the workspace and temp folders.
    examples:
      ask: [rm -rf ~/Documents, rm -r ../other, find /var/log -name '*.gz' -delete, rm ~/Pictures/*,
            rm -rf ~/.cache/pip ~/work]
      allow: [rm -rf node_modules /tmp/build, rm -rf "$(mktemp -d)", rm -rf /var/lib/apt/lists/*,
              rm -rf ~/.gradle/caches]

  - id: filesystem.user-files
    effect: ask
    deletes: <user-files>
    traits: wildcard
    message: This deletes every personal file or backup that a pattern matches. List them, then name each one.
    examples:
      ask: [rm ~/Pictures/*.jpg, rm -f /var/backups/db-*]
      allow: [rm ~/Downloads/old.zip, mv ~/Downloads/*.png assets/]

  - id: filesystem.system-config
    effect: ask
    deletes: [<system-config>, <private-key>, <cloud-credentials>, <basic-settings>, <disk>]
    unless:
      - deletes: [/etc/apt/**, /etc/yum.repos.d/**, /etc/*/sites-enabled/*, /etc/*/conf.d/*]
      - {traits: moves, writes: [<system-config>, ~/**]}
    message: This deletes a key or a setting that other programs depend on. Leave it, or edit a copy.
    examples:
      ask: [sudo rm /etc/hosts, rm ~/.bashrc, rm ~/.ssh/id_ed25519]
      allow: [sudo rm /etc/apt/sources.list.d/old.list, rm ~/.ssh/known_hosts.old]

  - id: filesystem.replace-settings
    effect: ask
    writes: <basic-settings>
    unless: {traits: edits}
    message: This replaces a basic settings file whole. Append to it with `>>`, or edit the line.
    examples:
      ask: [echo 'export A=1' > ~/.bashrc, ": > /etc/hosts"]
      allow: [echo 'export A=1' >> ~/.bashrc, echo '127.0.0.1 db' | sudo tee -a /etc/hosts]

  - id: filesystem.unset-variable
    effect: ask
    deletes: <unset-variable>
    traits: recursive
    message: >-
      If the variable is empty, this deletes everything from the root.
      Write the path out, or guard it as `"${NAME:?}"/*`.
    examples:
      ask: [rm -rf "$BUILD_DIR"/*, rm -rf $STAGE/]
      allow: ['rm -rf "${BUILD_DIR:?}"/*', rm -rf "$BUILD_DIR", D=out; rm -rf $D/*]

  - id: filesystem.unseen-list
    effect: ask
    traits: deletes-unseen-list
    message: This deletes every folder named in a file that is not part of the call. Write the paths out.
    examples:
      ask: [xargs -a stale.txt rm -rf, rm -rf $(cat stale.txt)]
      allow: [echo build > stale.txt; xargs -a stale.txt rm -rf, xargs rm < stale.txt]

  - id: filesystem.shred
    effect: ask
    command: shred|srm|wipe
    deletes: [<workspace>, <outside>, <unknown>]
    message: Shredded files cannot be recovered by any means. Use `rm`.
    examples:
      ask: [shred -u notes.txt]
      allow: [shred -u /tmp/key]
