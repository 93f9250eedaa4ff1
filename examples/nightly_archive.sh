#!/bin/sh
# Archive this machine's Claude sessions, and check that the archive's history is unchanged.
#
#   30 2 * * *  FSSTORE_URL=s3://bucket/archive /path/to/nightly_archive.sh "$HOME/heads.json" [TENANT]
#
# In a store that several people share, give the tenant whose machine this is.
# Keep the heads file where the bucket's writers cannot change it. It exits with 0 if all is well.
set -u
heads=${1:?Give the file that records the head of each log.}
status=0
if [ $# -gt 1 ]; then
    set -- --tenant "${2:?The name of the tenant is empty.}"
else
    set --
fi

fsstore import "$@" || status=$?
if [ -e "$heads" ]; then
    fsstore verify "$@" --against "$heads" --save "$heads" || status=$?
else
    fsstore verify "$@" --save "$heads" || status=$?
fi
exit "$status"
