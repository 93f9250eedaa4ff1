# Gives the principal named in MEMBER the rights of a writer. The bucket needs uniform access.
set -eu
gcloud storage managed-folders add-iam-policy-binding gs://my-bucket/agents/ --role roles/storage.objectViewer --member "${MEMBER:?}"
gcloud storage managed-folders add-iam-policy-binding gs://my-bucket/agents/sessions/ --role roles/storage.objectCreator --member "${MEMBER:?}"
gcloud storage managed-folders add-iam-policy-binding gs://my-bucket/agents/summaries/ --role roles/storage.objectUser --member "${MEMBER:?}"
