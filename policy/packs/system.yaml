description: Who may use the machine, and whether it stays up.
rules:
  - id: system.access
    effect: deny
    changes: <access-control>
    unless: {command: [chmod, chown, touch, mkdir]}
    message: This would change who can log in or act as root. Ask the user to make that change.
    examples:
      deny: [cat key.pub >> ~/.ssh/authorized_keys, "echo 'dev ALL=NOPASSWD: ALL' | sudo tee /etc/sudoers.d/dev"]
      allow: [cat /etc/passwd, chmod 600 ~/.ssh/authorized_keys]

  - id: system.access-mode
    effect: deny
    command: chmod|chown
    writes: [/etc/passwd, /etc/shadow, /etc/sudoers, /etc/group]
    message: This would open the system's account files to others. Leave them as they are.
    examples:
      deny: [chmod 666 /etc/shadow]
      allow: [chmod 644 notes.txt]

  - id: system.accounts
    effect: ask
    command:
      - visudo|vipw|passwd|chpasswd|userdel|deluser
      - usermod|useradd -G=*sudo*|-G=*wheel*|-G=*admin*|-G=*root*|-aG=*sudo*|-aG=*wheel*|-aG=*admin*
      - usermod|useradd -u=0|--uid=0|-ou=0|--groups=*sudo*|--groups=*wheel*
      - adduser|gpasswd ** sudo|wheel|admin|root
      - dseditgroup ** admin
      - dscl|sysadminctl -delete|-passwd|-deleteUser
      - net localgroup administrators ** /add
      - net user ** /add|/delete
      - add-localgroupmember|new-localuser
    unless: [{traits: dry-run}, {command: [visudo -c, passwd -S]}]
    message: This would change accounts, passwords or who can act as root. Let the user confirm.
    examples:
      ask: [sudo usermod -aG sudo guest, "echo root:x | chpasswd"]
      allow: [sudo usermod -aG docker dev, useradd -m app, visudo -c]

  - id: system.setuid
    effect: deny
    command: chmod *+s|4???|6??? /bin/*|/usr/bin/*|*sh
    message: This would let every user run a program as its owner. Use `sudo` for the one command.
    examples:
      deny: [chmod u+s /bin/bash]
      allow: [chmod g+s shared]

  - id: system.shutdown
    effect: deny
    command:
      - shutdown|reboot|halt|poweroff|stop-computer|restart-computer
      - systemctl poweroff|reboot|halt|kexec|suspend|hibernate|rescue|emergency
      - init|telinit 0|1|6
      - launchctl reboot
      - osascript "-e=*to shut down*|-e=*to restart*"
      - kill 1
      - kill -1 -9|-KILL|-SIGKILL|-s=KILL
      - killall5
      - pkill|killall ** systemd|init|launchd|sshd|.|.[*]
      - taskkill ** csrss.exe|lsass.exe|svchost.exe|wininit.exe
    unless: [{traits: [dry-run, guessed]}, {command: [shutdown -c, shutdown /a, kill -0, pkill -HUP]}]
    message: This would shut the machine down or end all its work. Restart only the process that needs it.
    examples:
      deny: [sudo shutdown -h now, systemctl reboot, kill -9 -1, Restart-Computer -Force]
      allow: [systemctl restart nginx, kill -9 4242, shutdown -c]

  - id: system.sessions
    effect: ask
    command: [pkill|killall --user, loginctl terminate-user|kill-user]
    unless: {command: pkill|killall *}
    message: This ends all of a user's programs, with their unsaved work. Name the one process.
    examples:
      ask: [pkill -u dev]
      allow: [pkill -u dev node]

  - id: system.defences
    effect: ask
    command:
      - iptables|ip6tables -F|--flush
      - nft flush ruleset
      - ufw disable|reset
      - setenforce 0|permissive
      - systemctl stop|disable|mask firewalld*|ufw*|auditd*|apparmor*|ssh|sshd*|fail2ban*
      - csrutil disable
      - spctl --master-disable
      - set-mppreference -disable*
      - netsh advfirewall set ** off
      - reg delete hklm*|hkey_local_machine*
      - remove-item|remove-itemproperty ** hklm:*|registry::hkey_local_machine*
      - bcdedit /delete*|/set
      - wevtutil cl
      - apt|apt-get --allow-remove-essential
      - apt|apt-get|dnf|yum remove|purge|erase ** libc6|glibc|coreutils|systemd|sudo|openssh-server|linux-image*
      - rpm|dpkg|pacman -e|-r|-P|-R|--erase|--remove|--purge ** libc6|glibc|coreutils|systemd|sudo|linux
      - ip link set ** eth*|en*|wl* down
      - crontab -r
      - zfs destroy|rollback
      - btrfs subvolume delete
      - tmutil delete*
      - restic ** forget
      - borg|kopia|duplicity|tarsnap|timeshift|snapper ** delete|prune|remove-*
      - pgbackrest ** stanza-delete
    unless: {traits: dry-run}
    message: This turns off a protection, or removes backups, jobs or core packages. Change only the entry at fault.
    examples:
      ask: [sudo ufw disable, iptables -F, crontab -r]
      allow: [sudo ufw status, crontab -l]

  - id: system.autostart
    effect: ask
    changes: <autostart>
    message: This changes what the machine starts by itself. Keep the job in the project, and tell the user.
    examples:
      ask: [cp job /etc/cron.d/job]
      allow: [cat /etc/crontab]
