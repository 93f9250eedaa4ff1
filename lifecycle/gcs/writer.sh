# Gives the principal named in MEMBER the rights of a writer. The bucket needs uniform access.
set -eu
gcloud storage managed-folders describe gs://my-bucket/agents/ >/dev/null 2>&1 ||
  gcloud storage managed-folders create gs://my-bucket/agents/
gcloud storage managed-folders add-iam-policy-binding gs://my-bucket/agents/ --role roles/storage.objectViewer --member "${MEMBER:?}"
gcloud storage managed-folders describe gs://my-bucket/agents/sessions/ >/dev/null 2>&1 ||
  gcloud storage managed-folders create gs://my-bucket/agents/sessions/
gcloud storage managed-folders add-iam-policy-binding gs://my-bucket/agents/sessions/ --role roles/storage.objectCreator --member "${MEMBER:?}"
gcloud storage managed-folders describe gs://my-bucket/agents/summaries/ >/dev/null 2>&1 ||
  gcloud storage managed-folders create gs://my-bucket/agents/summaries/
gcloud storage managed-folders add-iam-policy-binding gs://my-bucket/agents/summaries/ --role roles/storage.objectUser --member "${MEMBER:?}"
