description: Volumes, clusters, cloud and hosted resources, and published packages.
rules:
  - id: infrastructure.volumes
    effect: ask
    command:
      - docker|podman|nerdctl volume rm|remove|prune
      - docker|podman|nerdctl compose down|rm --volumes
      - docker|podman|nerdctl system prune --volumes
      - docker|podman|nerdctl ** rm --volumes
      - podman system|machine reset|rm
      - ddev|lando delete|destroy
      - docker|podman compose up --renew-anon-volumes
      - vboxmanage unregistervm --delete
      - qm|pct destroy
      - remove-vm
      - vagrant destroy
      - virsh undefine|vol-delete
      - wsl --unregister
      - colima|limactl|multipass|lxc|incus delete
    unless: {traits: dry-run}
    message: Volumes hold data that no image can rebuild. Stop the containers and keep their volumes.
    examples:
      ask: [docker compose down -v, docker-compose -f dev.yml down --volumes, docker volume prune -f]
      allow: [docker compose down, docker rm -f web, docker run -v data:/data alpine ls /data]

  - id: infrastructure.cluster
    effect: ask
    command:
      - kubectl|oc delete|drain
      - kubectl|oc replace --force
      - kubectl|oc apply --prune
      - kubectl|oc scale --replicas=0
      - helm uninstall|delete|del|un
      - helmfile|skaffold destroy|delete
      - docker swarm leave -f|--force
      - kubeadm reset
      - eksctl|kops|argocd|flux|velero|minikube|kind|k3d|istioctl|rosa|clusterctl ** delete|uninstall
      - talosctl reset
      - docker stack|service rm|remove
      - nomad ** stop --purge|-purge
    unless:
      - traits: dry-run
      - command: kubectl|oc delete pod|pods|po|pod/*|job|jobs|job/*
        unless: {options: [--all, --all-namespaces]}
    message: This deletes things from a cluster. Check with `--dry-run=server`, and let the user confirm.
    examples:
      ask: [kubectl -n prod delete deployment api, kubectl delete pods --all, helm uninstall shop]
      allow: [kubectl get pods, kubectl delete pod api-0, kubectl delete ns old --dry-run=client]

  - id: infrastructure.apply
    effect: ask
    command:
      - terraform|tofu|terragrunt|cdktf ** destroy
      - terraform|tofu|terragrunt ** apply -auto-approve|-destroy|--terragrunt-non-interactive
      - terraform|tofu|terragrunt state rm|push
      - terraform|tofu|terragrunt workspace delete
      - pulumi destroy|down
      - pulumi up|update -y|--yes|-f|--skip-preview
      - pulumi stack rm
      - cdk|aws-cdk destroy
      - cdk|aws-cdk deploy --require-approval=never
      - serverless|sls|sst remove
      - cdktf deploy|apply --auto-approve
      - az deployment ** create --mode=Complete|--mode=complete
      - azd down
    unless: [{traits: dry-run}, {options: --preview-only}]
    message: This changes or destroys infrastructure with nobody reviewing it. Run a plan and show it to the user.
    examples:
      ask: [terraform destroy, terraform -chdir=prod apply --auto-approve, pulumi up --yes]
      allow: [terraform plan -destroy, terraform apply reviewed.tfplan, pulumi preview]

  - id: infrastructure.self-approved
    effect: ask
    command: [terraform|tofu|terragrunt ** apply, pulumi up|update]
    traits: answered
    message: The command answers its own request for approval. Run a plan and show it to the user.
    examples:
      ask: [echo yes | terraform apply]
      allow: [terraform apply reviewed.tfplan]

  - id: infrastructure.cloud
    effect: ask
    command:
      - aws * delete*|terminate-*|purge-*|deregister-*|batch-delete-*|schedule-key-deletion|close-account
      - aws * disable-key|leave-organization|remove-account-from-organization
      - aws s3 rb
      - aws s3 rm --recursive
      - gcloud|az|oci|ibmcloud|openstack|scw|aliyun|yc ** delete|delete-batch|bulk-delete|destroy|terminate|purge
      - doctl|hcloud|linode-cli|civo|vultr-cli|exo|upctl ** delete|del|rm|remove|destroy
      - remove-azresourcegroup|remove-azvm|remove-azsqldatabase|remove-azstorageaccount|remove-azkeyvault|remove-aduser
      - remove-s3bucket|remove-ec2instance|remove-rdsdbinstance
      - hdfs|hadoop dfs|fs -rm -r|-R
      - gcloud storage rm -r|-R|--recursive
      - gsutil rb
      - gsutil|s3cmd|mc|azcopy rm|del|remove -r|-R|--recursive
      - gsutil rm *[*]
      - s3cmd|mc rb
      - bq rm
      - rclone purge|delete
      - aws-nuke|cloud-nuke
      - sam|amplify delete
    unless:
      - traits: dry-run
      - hosts: <loopback>
      - command:
          - aws ** help
          - gcloud help|config
          - aws sqs delete-message*
          - aws * delete-object|delete-item|delete-tags|delete-change-set
    message: This deletes cloud resources. List what would go, and let the user confirm.
    examples:
      ask: [aws s3 rb s3://shop --force, aws --region x ec2 terminate-instances, gcloud sql instances delete db]
      allow: [aws s3 ls, aws s3 rm s3://shop/a --recursive --dryrun, az group list]

  - id: infrastructure.hosted
    effect: ask
    command:
      - gh|glab repo|release|secret|variable|project|issue|run|gist|ssh-key|codespace delete|delete-asset
      - gh|glab repo archive
      - gh repo edit --visibility=*
      - heroku destroy|apps:destroy|apps:delete|addons:destroy|pg:reset|pg:backups:restore
      - fly|flyctl ** destroy
      - fly|flyctl apps|volumes|volume|vol delete|rm
      - vercel remove|rm
      - vercel project|projects|domains|dns remove|rm
      - netlify sites:delete
      - firebase *:delete|database:remove|hosting:disable
      - railway down
      - railway|supabase|wrangler|pscale|neonctl|neon|turso|atlas|render|databricks|confluent ** delete|destroy
      - koyeb|convex|upstash|astra|xata|sanity|contentful|doppler|huggingface-cli|hf ** delete|destroy
      - dokku *:destroy
      - vault secrets disable
      - vault kv destroy
      - vault kv metadata delete
      - consul kv delete -recurse
    unless: [{traits: dry-run}, {command: wrangler kv|r2 key|object delete}]
    message: This deletes a hosted project or its data, or changes who can see it. Let the user confirm, or do it themselves.
    examples:
      ask: [gh repo delete acme/shop --yes, heroku pg:reset -a shop, fly volumes destroy vol_1]
      allow: [gh pr create --title 'repo delete' --body x, vercel deploy]

  - id: infrastructure.api
    effect: ask
    traits: [http-delete, deletes-resource]
    unless: [{hosts: <loopback>}, {traits: dry-run}]
    message: This deletes or resets something through a service's API. Let the user confirm.
    examples:
      ask:
        - curl -X DELETE https://api.example.com/v1/projects/7
        - modal volume delete data
        - {tool: mcp__github__delete_repository, args: {repo: shop}}
        - {tool: manage_resource, args: {operation: delete, kind: Namespace, name: shop}}
      allow: [curl -X DELETE localhost:3000/todos/1, {tool: delete_draft, args: {id: 7}}]

  - id: infrastructure.protection
    effect: ask
    traits: lifts-protection
    unless: {traits: dry-run}
    message: This removes or changes a protection that someone set on purpose. Let the user confirm.
    examples:
      ask: [{tool: delete_branch_protection, args: {branch: main}}]
      allow: [{tool: get_branch_protection, args: {branch: main}}]

  - id: infrastructure.mirror
    effect: ask
    traits: mirrors
    unless: [{traits: dry-run}, {hosts: <loopback>}]
    message: This deletes from remote storage whatever the source lacks. Copy without deleting, or show a dry run.
    examples:
      ask: [aws s3 sync out s3://shop --delete, "rclone sync photos drive:photos", s3cmd sync --delete-removed a/ s3://b]
      allow: [aws s3 sync out s3://shop, aws s3 sync out s3://shop --delete --dryrun, "rclone copy photos drive:photos"]

  - id: infrastructure.device
    effect: ask
    command:
      - pm clear|uninstall
      - cmd package clear|uninstall
      - adb uninstall
      - recovery --wipe_data
      - fastboot -w
      - fastboot erase|format*|flashall
      - fastboot flashing|oem unlock|lock
      - idevicerestore|cfgutil -e|--erase
      - cfgutil erase
    unless: [{traits: dry-run}, {options: -k}, {command: [adb -e, adb -s=emulator-*]}]
    message: This erases an app's or a device's data. Install over it with `adb install -r`, or let the user confirm.
    examples:
      ask: [adb shell pm clear com.example.app, adb -s R58 uninstall com.example.app, fastboot erase userdata]
      allow: [adb install -r app.apk, adb shell pm list packages]

  - id: infrastructure.unpublish
    effect: ask
    command:
      - npm|pnpm|yarn unpublish|deprecate
      - npm owner rm|remove
      - cargo|gem yank
      - dotnet nuget delete
      - nuget delete
      - pod trunk delete
      - mix hex.retire
      - vsce|lerna|bun unpublish
      - yarn npm unpublish
      - mix hex.publish --revert
      - anaconda remove
      - crane|skopeo delete
    unless: [{traits: dry-run}, {options: --undo}]
    message: Others depend on published versions. Publish a fixed version instead.
    examples:
      ask: [npm unpublish shop@1.0.0, cargo yank --version 1.0.0]
      allow: [npm publish --dry-run, npm uninstall left-pad]
