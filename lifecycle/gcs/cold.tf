# These replace all of the bucket's lifecycle rules, so add any others that it has. Terraform has
# these settings only in the bucket's own resource: copy them into yours. size_above_bytes needs a
# Google provider later than 7.33.

variable "location" {
  description = "The bucket's location."
  type        = string
}

resource "google_storage_bucket" "fsstore" {
  name                        = "my-bucket"
  location                    = var.location
  uniform_bucket_level_access = true

  lifecycle_rule {
    action {
      type          = "SetStorageClass"
      storage_class = "NEARLINE"
    }

    condition {
      age              = 30
      matches_prefix   = ["agents/sessions/"]
      size_above_bytes = "1048576"
    }
  }
}
