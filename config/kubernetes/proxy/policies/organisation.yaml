# What holds for every team.
version: 1
rules:
  - id: no-publish
    effect: deny
    command: npm publish
    message: Releases go through CI. Open a pull request instead.
liftable: [no-publish] # A team's own file may make exceptions to these.
