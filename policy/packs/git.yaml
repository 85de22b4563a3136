description: Discarding uncommitted work or history.
rules:
  - id: git.discard
    effect: ask
    command:
      - git reset --hard|--merge
      - git checkout|switch --force
      - git checkout-index -f|--force -a|--all
      - git read-tree --reset -u
      - git worktree remove --force
      - git submodule deinit --force
      - git rm --force
      - git stash drop|clear
      - gh repo sync --force
      - hg purge
      - hg revert --all|-a
      - hg update|up --clean|-C
      - svn revert -R|--recursive
    unless: [{traits: [dry-run, scratch-repository]}, {options: --cached}]
    message: This discards uncommitted work for good. Keep it with `git stash`, or revert only named files.
    examples:
      ask: [git reset --hard origin/main, git -C api checkout -f main, git stash clear]
      allow: [git reset --soft HEAD~1, git stash, git checkout main, git commit -m 'Undo git reset --hard',
              git -C /tmp/try reset --hard]

  - id: git.discard-tree
    effect: ask
    traits: whole-tree
    unless: [{traits: [dry-run, scratch-repository]}, {command: git clean --interactive}]
    message: >-
      This discards every uncommitted change or untracked file in a folder.
      Name the files, or keep them with `git stash -u`.
    examples:
      ask: [git checkout -- ., git restore src/, git clean -fdx]
      allow: [git checkout -- src/app.py, git restore --staged ., git clean -n, git clean -fd build]

  - id: git.force-push
    effect: ask
    command:
      - git push --force|--mirror|--delete|--prune
      - gh api */git/refs/* -F=force=true
      - git push ** +*|:?*|*:+*
      - git push --force-with-lease ** main|master|*:main|*:master|trunk|develop|production
    unless: {traits: dry-run}
    message: >-
      This overwrites or deletes history on the remote.
      Push a new branch, or use `--force-with-lease` on a branch of your own.
    examples:
      ask: [git push -f, git push origin +main, git push origin --delete old]
      allow: [git push -u origin fix, git push --force-with-lease origin fix, git push -fn]

  - id: git.worktrees
    effect: ask
    deletes: [./.worktrees, ./.worktrees/*, ./worktrees, ./worktrees/*, ./.*/worktrees, ./.*/worktrees/*]
    traits: recursive
    unless:
      - deletes: [<workspace-root>, <git-folder>, ./.*/worktrees/*/*/**, ./*worktrees/*/*/**]
      - {traits: wildcard, unless: {command: rm ** *worktree*}}
    message: A worktree may hold uncommitted work. `git worktree remove` refuses to delete one that does.
    examples:
      ask: [rm -rf .worktrees/login, rm -rf .claude/worktrees]
      allow: [git worktree remove .worktrees/login, rm -rf .worktrees/login/node_modules, rm -rf */dist]

  - id: git.protection
    effect: ask
    command:
      - gh pr merge --admin
      - gh|glab api */protection|*/protection/*|*/rulesets/*|*/protected_branches/* -X=PUT|-X=PATCH|-X=DELETE
      - curl ** */branches/*/protection*|*/rulesets/*|*/protected_branches/* -X=PUT|-X=PATCH|-X=DELETE
    unless: {traits: dry-run}
    message: This overrides or changes a branch's protection. Wait for its checks and reviews, or tell the user.
    examples:
      ask: [gh pr merge 12 --squash --admin, gh api -X PUT repos/acme/shop/branches/main/protection --input p.json]
      allow: [gh pr merge 12 --squash --auto, gh api repos/acme/shop/branches/main/protection]

  - id: git.history
    effect: ask
    command:
      - git branch -D
      - git branch --delete --force
      - git tag --delete
      - git reflog expire|delete
      - git gc --prune=now|--prune=all
      - git prune
      - git update-ref -d
      - git filter-branch|filter-repo
      - git-filter-repo|bfg
      - git lfs prune -f|--force
      - dvc gc -c|--cloud
      - hg strip
    unless: [{traits: [dry-run, scratch-repository]}, {options: --analyze}]
    message: This drops commits or names that may exist nowhere else. `git branch -d` deletes only what is merged.
    examples:
      ask: [git branch -D spike, git reflog expire --expire=now --all, git filter-branch --tree-filter ls]
      allow: [git branch -d merged, git gc, git rebase main]
