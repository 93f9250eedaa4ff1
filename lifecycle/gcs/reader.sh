# Gives the principal named in MEMBER the rights of a reader. The bucket needs uniform access.
set -eu
gcloud storage managed-folders describe gs://my-bucket/agents/ >/dev/null 2>&1 ||
  gcloud storage managed-folders create gs://my-bucket/agents/
gcloud storage managed-folders add-iam-policy-binding gs://my-bucket/agents/ --role roles/storage.objectViewer --member "${MEMBER:?}"
