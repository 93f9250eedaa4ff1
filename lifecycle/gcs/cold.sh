# These replace all of the bucket's lifecycle rules, so add any others that it has.
gcloud storage buckets update gs://my-bucket --lifecycle-file=cold.json
